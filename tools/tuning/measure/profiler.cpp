#include "tools/tuning/measure/profiler.h"

#include <utility>

namespace gs {

std::vector<Trial> Profiler::screen(const Case& where, const std::vector<TacticRef>& refs) {
  std::vector<Trial> trials = verify(where, refs, VerifyLevel::kTwoPasses);
  std::vector<TacticRef> verified;
  for (size_t i = 0; i < trials.size(); ++i) {
    if (trials[i].passed()) verified.push_back(refs[i]);
  }
  std::vector<Trial> timed = time(where, verified, TimingLevel::kScreen);
  auto next = timed.begin();
  for (Trial& trial : trials) {
    if (trial.passed()) trial = std::move(*next++);
  }
  return trials;
}

}  // namespace gs
