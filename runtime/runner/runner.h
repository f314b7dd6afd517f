#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gemmsmith/runner.h"
#include "runtime/device/open.h"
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
    if (settings_.log == nullptr) return;
    std::array<char, 2048> line = {};
    fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Args>(args)...);
    settings_.log(settings_.log_context, level, line.data());
  }

  // A prepared problem is attached while it lives. Its misses are saved when it is detached.
  void attach(const Prepared& prepared);
  void detach(const Prepared& prepared) noexcept;
  void visit_prepared(const std::function<void(const Prepared&)>& visit) const;
  void save_misses() const;

 private:
  RunnerSettings settings_;
  std::unique_ptr<Device> device_;
  Counters counters_;
  mutable std::mutex mutex_;  // guards the two below; `run` never takes it
  std::shared_ptr<const Cache> cache_;
  std::vector<const Prepared*> prepared_;
};

}  // namespace gs
