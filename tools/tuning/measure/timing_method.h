// How many copies of the weights to rotate over, and how many launches make one replay.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tactic/problem.h"
#include "tools/tuning/measure/profiler.h"

namespace gs {

int copies_to_rotate(const Work& work, const DeviceDescription& device, int64_t free_bytes);

// `run_us` is roughly what one launch takes.
int launches_per_replay(TimingLevel timing_level, double run_us, int copies, const Work& work,
                        const DeviceDescription& device);

int rounds_of(TimingLevel timing_level);

// After some milliseconds of load the power limit lowers the clock by a tenth, and plain medians then fall on either
// side of that step. This scales each round of interleaved tactics to the level of the median round.
void cancel_drift(std::vector<std::vector<Timing>>& rounds_by_tactic);

// The medians, and the score's median deviation as its noise.
Timing summarize_rounds(const std::vector<Timing>& rounds);

// Says so if the weights cannot have come from memory in that time.
std::optional<std::string> beats_peak_bandwidth(const Timing& timing, const Work& work,
                                                const DeviceDescription& device);

}  // namespace gs
