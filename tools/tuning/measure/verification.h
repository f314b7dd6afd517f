#pragma once

#include <optional>
#include <string>

#include "tools/tuning/measure/profiler.h"
#include "tools/tuning/measure/testbed.h"

namespace gs {

// Runs the tactic on the testbed's exact and random fixtures. Says what was wrong, if anything was.
std::optional<std::string> find_wrong_result(Testbed& testbed, Tactic& tactic, TestData exact_data,
                                             VerifyLevel verify_level);

}  // namespace gs
