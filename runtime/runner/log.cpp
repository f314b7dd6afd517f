#include "runtime/runner/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "runtime/base/error.h"

namespace gs {
namespace {

// The hashes of the warnings so far, in an open-addressed table. When it is full, every warning counts as new.
class SeenWarnings {
 public:
  bool is_new(std::string_view message) {
    const size_t hash = std::hash<std::string_view>()(message) | 1;
    for (size_t probe = 0; probe < slots_.size(); ++probe) {
      size_t held = 0;
      if (slots_[(hash + probe) % slots_.size()].compare_exchange_strong(held, hash)) return true;
      if (held == hash) return false;
    }
    return true;
  }

 private:
  std::array<std::atomic<size_t>, 1024> slots_ = {};
};

// All of a process's runners share standard error.
constinit SeenWarnings seen_on_standard_error;

// spdlog's own sinks lock, and allocate for a long message. `run` does neither.
class CallbackSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  CallbackSink(gemmsmith_log_callback callback, void* context, SeenWarnings& seen)
      : callback_(callback), context_(context), seen_(seen) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string_view text(message.payload.data(), message.payload.size());
    const bool is_warning = message.level >= spdlog::level::warn;
    if (is_warning && !seen_.is_new(text)) return;
    std::array<char, Log::kMaxMessageBytes + 1> line = {};
    text.copy(line.data(), Log::kMaxMessageBytes);
    callback_(context_, is_warning ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO, line.data());
  }

  void flush_() override {}

  gemmsmith_log_callback callback_;
  void* context_;
  SeenWarnings& seen_;
};

// Names come from users' files, and must not drive the terminal.
void write_to_standard_error(void* /*context*/, gemmsmith_log_level level, const char* message) {
  std::array<char, Log::kMaxMessageBytes + 1> line = {};
  const std::string_view text = message;
  std::ranges::replace_copy_if(
      text, line.begin(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  std::fprintf(stderr, "gemmsmith: %s: %s\n", level == GEMMSMITH_LOG_WARNING ? "warning" : "info", line.data());
}

std::optional<spdlog::level::level_enum> log_level_named(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const spdlog::level::level_enum level = spdlog::level::from_str(name);  // off, if it is unknown
  return level != spdlog::level::off || name == "off" ? std::optional(level) : std::nullopt;
}

}  // namespace

struct Log::Logger {
  Logger(gemmsmith_log_callback callback, void* context)
      : logger("gemmsmith", callback != nullptr ? std::make_shared<CallbackSink>(callback, context, seen)
                                                : std::make_shared<CallbackSink>(write_to_standard_error, nullptr,
                                                                                 seen_on_standard_error)) {}

  SeenWarnings seen;
  spdlog::logger logger;
};

Log::Log(gemmsmith_log_callback callback, void* context, const std::string& level)
    : logger_(std::make_unique<Logger>(callback, context)) {
  constexpr std::string_view kLevels = "info, warning or off";
  logger_->logger.set_level(callback != nullptr ? spdlog::level::info : spdlog::level::warn);
  const char* variable = std::getenv("GEMMSMITH_LOG");
  const std::string name = level.empty() && variable != nullptr ? variable : level;
  if (const auto named = log_level_named(name)) {
    logger_->logger.set_level(*named);
  } else if (!level.empty()) {
    bad_input("\"log_level\" is \"{}\", but must be {}", level, kLevels);
  } else if (!name.empty()) {
    write(GEMMSMITH_LOG_WARNING, fmt::format("GEMMSMITH_LOG is \"{}\", but must be {}; it is ignored", name, kLevels));
  }
}

Log::~Log() = default;

void Log::write(gemmsmith_log_level level, std::string_view message) const {
  logger_->logger.log(level == GEMMSMITH_LOG_WARNING ? spdlog::level::warn : spdlog::level::info,
                      spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace gs
