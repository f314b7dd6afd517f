#pragma once

#include <vector>

#include "tools/tuning/lab.h"
#include "tools/tuning/worker/launcher.h"
#include "tools/tuning/worker/station.h"
#include "tools/tuning/worker/stopwatch.h"

namespace gs {

// One tactic's recorded launches, and the rounds timed so far. Others' rounds may come in between.
class Measurement {
 public:
  Measurement(Station& station, Tactic& tactic, Stopwatch& stopwatch, Precision precision);
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;

  void time_round();
  const std::vector<Timing>& rounds() const { return rounds_; }

 private:
  Stopwatch::Replay record(int first_copy, bool overlap);

  Station& station_;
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
