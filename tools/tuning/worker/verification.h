#pragma once

#include <optional>
#include <string>

#include "tools/tuning/lab.h"
#include "tools/tuning/worker/station.h"

namespace gs {

// Runs the tactic on the station's exact and random fixtures. Says what was wrong, if anything was.
std::optional<std::string> find_wrong_result(Station& station, Tactic& tactic, TestData exact_data, Rigour rigour);

}  // namespace gs
