// The bookkeeping of a fallback. `run` does it, so none of it allocates or locks.
#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>

#include "runtime/base/error.h"
#include "runtime/tactic/tactic.h"

namespace gs {

// Remembers causes by address, without locking.
class ReportedCauses {
 public:
  bool is_new(const char* cause) {
    for (std::atomic<const char*>& slot : causes_) {
      const char* held = slot.load(std::memory_order_relaxed);
      if (held == nullptr && slot.compare_exchange_strong(held, cause)) return true;
      if (held == cause) return false;
    }
    return false;
  }

 private:
  std::array<std::atomic<const char*>, 32> causes_ = {};
};

// Why a call has gone past the steps of its chain so far.
struct FallbackReason {
  const char* cause = nullptr;  // null while none has refused
  bool is_fallback = false;     // a step that should have served was among them
  std::array<char, 1024> text;

  void note(const Tactic& tactic, const Verdict& verdict, bool should_have_served) {
    if (is_fallback || (cause != nullptr && !should_have_served)) return;
    cause = verdict.cause();
    is_fallback = should_have_served;
    const auto& values = verdict.values();
    char* const last = &text.back();
    char* end = fmt::format_to_n(text.data(), text.size() - 1, "{} was refused: ", tactic.name()).out;
    end = fmt::format_to_n(end, static_cast<size_t>(last - end), fmt::runtime(cause), values[0], values[1], values[2],
                           values[3])
              .out;
    *end = '\0';
  }

  void note(const Tactic& tactic, const Error& error) {
    cause = "a tactic failed";
    is_fallback = true;
    *fmt::format_to_n(text.data(), text.size() - 1, "{} failed: {}", tactic.name(), error.what()).out = '\0';
  }
};

}  // namespace gs
