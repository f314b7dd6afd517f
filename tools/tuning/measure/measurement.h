#pragma once

#include <vector>

#include "tools/tuning/measure/launcher.h"
#include "tools/tuning/measure/profiler.h"
#include "tools/tuning/measure/stopwatch.h"
#include "tools/tuning/measure/testbed.h"

namespace gs {

// One tactic's recorded launches, and the rounds timed so far. Others' rounds may come in between.
class Measurement {
 public:
  Measurement(Testbed& testbed, Tactic& tactic, Stopwatch& stopwatch, TimingLevel timing_level);
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;

  void time_round();
  const std::vector<Timing>& rounds() const { return rounds_; }

 private:
  Stopwatch::Replay record(int first_copy, bool overlap);

  Testbed& testbed_;
  Stopwatch& stopwatch_;
  Launcher launcher_;
  int launches_;
  bool wants_isolated_;
  bool needs_warm_up_;
  Stopwatch::Replay overlapped_;
  Stopwatch::Replay isolated_;  // empty where it is not wanted, or would be the same as the other
  std::vector<Timing> rounds_;
};

}  // namespace gs
