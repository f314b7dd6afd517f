#include "tools/tuning/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/base/hash.h"

namespace gs {

void sample_per_kernel(std::vector<Candidate>& candidates, int64_t per_kernel, const std::string& salt) {
  std::map<std::string, const Candidate*> shuffled;
  for (const Candidate& candidate : candidates)
    shuffled.emplace(content_hash(salt + candidate.tactic->name()), &candidate);
  std::map<std::string, int64_t> drawn;
  std::set<const Tactic*> kept;
  for (const auto& [lot, candidate] : shuffled) {
    if (drawn[candidate->kernel]++ < per_kernel) kept.insert(candidate->tactic);
  }
  std::erase_if(candidates, [&](const Candidate& candidate) { return !kept.contains(candidate.tactic); });
}

CheckResult check_case(Profiler& profiler, TacticIndex& tactics, int64_t m, const CheckOptions& options) {
  const Case where = {tactics.problem(), m};
  CandidateList found =
      find_candidates(tactics, {{m, m}, options.filter, discover_allowed(profiler, where, options.filter)});
  CheckResult result = {{}, found.accepted.size(), found.rejections.by_cause()};
  if (options.sample) {
    const std::string salt = fmt::format("{} {} {}", options.seed, m, where.problem.fields().describe());
    sample_per_kernel(found.accepted, *options.sample, salt);
  }
  std::vector<Trial> trials = profiler.verify(where, refs_of(found.accepted), VerifyLevel::kRepeated);
  for (size_t i = 0; i < trials.size(); ++i) {
    Candidate& candidate = found.accepted[i];
    result.tactics.push_back({std::move(trials[i]), candidate.tactic->backend(), std::move(candidate.launched)});
  }
  return result;
}

}  // namespace gs
