#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "runtime/base/error.h"
#include "tools/options/command.h"
#include "tools/report/console.h"
#include "tools/tuning/measure/interrupt.h"

namespace gs {

// Runs `job`, and gives the exit status if Ctrl-C or an error ends it early, so that what it did can still be shown.
inline std::optional<int> status_of_early_end(const std::function<void()>& job, std::string_view after_interrupt) {
  try {
    defer_interrupts();
    job();
    return std::nullopt;
  } catch (const Interrupted& interrupted) {
    print_note(fmt::format("Interrupted. {}", after_interrupt));
    return interrupted.exit_status();
  } catch (const Error& error) {
    print_error(error.what());
    return kExitJobFailed;
  }
}

}  // namespace gs
