#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tools/tuning/search/baseline.h"
#include "tools/tuning/search/candidates.h"

namespace gs {

struct BenchResult {
  std::vector<Trial> trials;  // beside the candidates
  std::optional<double> cublaslt_us;
  std::vector<Trial> baseline_failures;
};

// The power limit holds the clock down for a while after heavy arithmetic, which verification is too. A rest before
// such a case is timed, and before the one after it, keeps a figure from depending on what ran before.
class CoolDown {
 public:
  explicit CoolDown(const DeviceDescription& device) : device_(device) {}

  std::chrono::milliseconds rest_before(const Work& work);

 private:
  const DeviceDescription& device_;
  bool last_was_heavy_ = false;
};

// Verifies the candidates, then times those that pass, interleaved with each other and with the baseline, if any.
BenchResult bench_case(Profiler& profiler, const Case& where, const std::vector<Candidate>& candidates,
                       TimingLevel timing_level, Baseline* baseline, CoolDown& cool_down);

}  // namespace gs
