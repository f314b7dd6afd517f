#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gemmsmith/runner.h"
#include "runtime/device/open.h"
#include "runtime/runner/fallback_reason.h"
#include "runtime/runner/log.h"
#include "runtime/runner/selection.h"

namespace gs {

class Prepared;

struct RunnerSettings {
  DeviceRequest device = {};
  std::optional<std::filesystem::path> cache = {};
  std::optional<std::filesystem::path> misses = {};
  std::optional<Backend> backend = {};
  bool strict = false;
  bool overlap = true;
  gemmsmith_log_callback log = nullptr;
  void* log_context = nullptr;
  std::string log_level = {};
};

// What prepared problems share: a device, a cache, the log and the counters. Safe from many threads.
class Runner {
 public:
  struct Counters {
    std::atomic<uint64_t> hits = 0;
    std::atomic<uint64_t> misses = 0;
    std::atomic<uint64_t> fallbacks = 0;
  };

  Runner(RunnerSettings settings, std::unique_ptr<Device> device);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const RunnerSettings& settings() const { return settings_; }
  Device& device() const { return *device_; }
  Target target() const { return {device_->description(), device_->catalog()}; }
  Queue queue(Stream stream) const { return {stream, settings_.overlap}; }
  Counters& counters() { return counters_; }

  // Null if there is none, or it could not be read.
  std::shared_ptr<const Cache> cache() const;
  void reload_cache();

  // Allocates nothing, so `run` may call it; a very long message is cut.
  template <class... Args>
  void log(gemmsmith_log_level level, fmt::format_string<Args...> format, Args&&... args) const {
    std::array<char, Log::kMaxMessageBytes> line;
    const char* end = fmt::format_to_n(line.data(), line.size(), format, std::forward<Args>(args)...).out;
    log_.write(level, {line.data(), static_cast<size_t>(end - line.data())});
  }

  // What has been warned of for one subject, such as a problem, however often that is prepared.
  ReportedCauses& reported_causes(const std::string& subject) const;

  // A prepared problem is attached while it lives. Its misses are saved when it is detached, or else at exit.
  void attach(const Prepared& prepared);
  void detach(const Prepared& prepared) noexcept;

  // `visit` runs under the fork-safe mutex.
  void visit_prepared(const std::function<void(const Prepared&)>& visit) const;

  void save_misses() const;
  void save_misses_or_warn() const noexcept;

 private:
  static void save_all_misses_at_exit();

  RunnerSettings settings_;
  Log log_;
  std::unique_ptr<Device> device_;
  Counters counters_;
  // The fork-safe mutex guards the rest; `run` never takes it.
  std::shared_ptr<const Cache> cache_;
  std::vector<const Prepared*> prepared_;
  mutable std::map<std::string, ReportedCauses> reported_;
};

}  // namespace gs
