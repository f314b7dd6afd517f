#include "tools/tuning/lab.h"

#include <utility>

namespace gs {

std::vector<Trial> Lab::screen(const Case& where, const std::vector<Contender>& contenders) {
  std::vector<Trial> trials = verify(where, contenders, Rigour::kTwoPasses);
  std::vector<Contender> verified;
  for (size_t i = 0; i < trials.size(); ++i) {
    if (trials[i].passed()) verified.push_back(contenders[i]);
  }
  std::vector<Trial> timed = time(where, verified, Precision::kScreen);
  auto next = timed.begin();
  for (Trial& trial : trials) {
    if (trial.passed()) trial = std::move(*next++);
  }
  return trials;
}

}  // namespace gs
