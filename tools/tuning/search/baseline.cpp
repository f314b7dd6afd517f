#include "tools/tuning/search/baseline.h"

#include <algorithm>
#include <limits>

#include "tools/tuning/search/candidates.h"

namespace gs {

Baseline::Baseline(const Problem& subject, const Target& target)
    : subject_(subject), target_(target), twin_(target.device.is_host() ? nullptr : subject.vendor_baseline()) {}

std::optional<TacticRef> Baseline::fastest(Profiler& profiler, int64_t m, size_t most, std::vector<Trial>& failures) {
  if (!twin_) return std::nullopt;
  if (!tactics_) tactics_.emplace(*twin_, target_);
  const Case where = {subject_, m};
  const Side side = is_subject() ? Side::kSubject : Side::kBaseline;
  std::vector<std::string> suggested = profiler.discover(where, side);
  suggested.resize(std::min(suggested.size(), most));
  const CandidateList found =
      find_candidates(*tactics_, {.bucket = {m, m}, .filter = {Backend::kCublasLt}, .also = suggested});
  const std::vector<TacticRef> algorithms = refs_of(found.accepted, side);
  const std::vector<Trial> trials = profiler.screen(where, algorithms);

  std::optional<TacticRef> best;
  double best_score = std::numeric_limits<double>::infinity();
  for (size_t i = 0; i < trials.size(); ++i) {
    if (trials[i].failed()) failures.push_back(trials[i]);
    if (!trials[i].passed() || trials[i].timing.score() >= best_score) continue;
    best = algorithms[i];
    best_score = trials[i].timing.score();
  }
  return best;
}

}  // namespace gs
