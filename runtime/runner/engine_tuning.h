// Tuning from inside an engine. The `gemmsmith` program does the work, so a candidate that traps cannot harm the
// caller.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/runner/runner.h"

namespace gs {

// As gemmsmith_tune_options.
struct TuneRequest {
  std::vector<int64_t> m = {};
  double budget_seconds = 0;
  std::optional<std::filesystem::path> program = {};
  std::function<bool()> should_stop = {};
};

// False if `should_stop` ended it.
bool tune_prepared(Runner& runner, const TuneRequest& request);

}  // namespace gs
