#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "gemmsmith/runner.h"

namespace gs {

// A runner's messages, for the caller's callback or else for standard error. A warning goes to each once.
class Log {
 public:
  static constexpr size_t kMaxMessageBytes = 2047;

  // An empty `level` is that of GEMMSMITH_LOG, or else the default. Throws bad input for an unknown one.
  Log(gemmsmith_log_callback callback, void* context, const std::string& level);
  ~Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  // Safe from many threads. Allocates nothing, so `run` may call it.
  void write(gemmsmith_log_level level, std::string_view message) const;

 private:
  struct Logger;  // spdlog's, which only log.cpp sees
  std::unique_ptr<Logger> logger_;
};

}  // namespace gs
