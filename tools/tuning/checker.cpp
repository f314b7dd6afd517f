#include "tools/tuning/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/base/hash.h"

namespace gs {

void sample_per_kernel(std::vector<Prospect>& prospects, int64_t per_kernel, const std::string& salt) {
  std::map<std::string, const Prospect*> shuffled;
  for (const Prospect& prospect : prospects) shuffled.emplace(content_hash(salt + prospect.tactic->name()), &prospect);
  std::map<std::string, int64_t> drawn;
  std::set<const Tactic*> kept;
  for (const auto& [lot, prospect] : shuffled) {
    if (drawn[prospect->kernel]++ < per_kernel) kept.insert(prospect->tactic);
  }
  std::erase_if(prospects, [&](const Prospect& prospect) { return !kept.contains(prospect.tactic); });
}

CheckResult check_case(Lab& lab, TacticIndex& tactics, int64_t m, const CheckOptions& options) {
  const Case where = {tactics.problem(), m};
  Survey found = survey(tactics, {{m, m}, options.filter, discover_allowed(lab, where, options.filter)});
  CheckResult result = {{}, found.accepted.size(), found.rejections.by_cause()};
  if (options.sample) {
    const std::string salt = fmt::format("{} {} {}", options.seed, m, where.problem.fields().describe());
    sample_per_kernel(found.accepted, *options.sample, salt);
  }
  std::vector<Trial> trials = lab.verify(where, contenders_of(found.accepted), Rigour::kRepeated);
  for (size_t i = 0; i < trials.size(); ++i) {
    Prospect& prospect = found.accepted[i];
    result.tactics.push_back({std::move(trials[i]), prospect.tactic->backend(), std::move(prospect.launched)});
  }
  return result;
}

}  // namespace gs
