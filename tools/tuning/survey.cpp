#include "tools/tuning/survey.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace gs {
namespace {

Verdict admit_at_each(const Tactic& tactic, const std::vector<int64_t>& sizes, const DeviceDescription& device) {
  ApprovedPlan approved;
  for (const int64_t m : sizes) {
    if (const Verdict verdict = admit(tactic, planning_call(m, device), device, approved); !verdict) return verdict;
  }
  return Verdict::accept();
}

std::vector<const Tactic*> listed_and_named(TacticIndex& tactics, const std::vector<std::string>& names) {
  std::vector<const Tactic*> all;
  for (const auto& tactic : tactics.listed()) all.push_back(tactic.get());
  for (const std::string& name : names) {
    const Tactic* tactic = tactics.find(name);
    if (tactic != nullptr && std::find(all.begin(), all.end(), tactic) == all.end()) all.push_back(tactic);
  }
  return all;
}

}  // namespace

Prospect make_prospect(const Tactic& tactic, const Plan& plan, int64_t m) {
  Prospect prospect = {.tactic = &tactic, .estimate_us = tactic.estimate_us(m)};
  for (const Launch& launch : plan.launches()) {
    prospect.launched.push_back(launch.kernel);
    prospect.kernel += (prospect.kernel.empty() ? "" : "+") + launch.kernel->name;
    prospect.geometry += fmt::format("{} {} {} {} ", launch.kernel->name, launch.grid.volume().value(),
                                     launch.cluster.x.value(), launch.cluster.y.value());
  }
  if (prospect.launched.empty()) {
    prospect.kernel = backend_name(tactic.backend());
    prospect.geometry = tactic.name();
  }
  return prospect;
}

std::vector<Contender> contenders_of(const std::vector<Prospect>& prospects, Side side) {
  std::vector<Contender> contenders;
  contenders.reserve(prospects.size());
  for (const Prospect& prospect : prospects) contenders.push_back(prospect.contender(side));
  return contenders;
}

Survey survey(TacticIndex& tactics, const SurveyRequest& request) {
  const int64_t m = request.bucket.m_max;
  const std::vector<int64_t> sizes = probe_sizes(request.bucket);
  Survey found;
  for (const Tactic* tactic : listed_and_named(tactics, request.also)) {
    if (!request.filter.allows(*tactic)) continue;
    Plan plan;
    Verdict verdict = admit_at_each(*tactic, sizes, tactics.device());
    if (verdict) verdict = tactic->plan(planning_call(m, tactics.device()), plan);
    if (verdict) {
      found.accepted.push_back(make_prospect(*tactic, plan, m));
    } else {
      found.rejections.add(verdict);
    }
  }
  const auto rank = [](const Prospect& prospect) {
    return std::tuple(prospect.tactic->tier(), prospect.estimate_us, std::string_view(prospect.tactic->name()));
  };
  std::sort(found.accepted.begin(), found.accepted.end(),
            [&](const Prospect& a, const Prospect& b) { return rank(a) < rank(b); });
  return found;
}

std::vector<std::string> discover_allowed(Lab& lab, const Case& where, const TacticFilter& filter) {
  return filter.allows(Backend::kCublasLt) ? lab.discover(where, Side::kSubject) : std::vector<std::string>();
}

std::vector<int64_t> probe_sizes(const Bucket& bucket) {
  std::vector<int64_t> sizes = {bucket.m_max};
  if (bucket.m_min < bucket.m_max) sizes.push_back(bucket.m_min);
  const int64_t odd = (bucket.m_min + (bucket.m_max - bucket.m_min) / 2) | 1;
  if (bucket.m_min % 2 == 0 && bucket.m_max % 2 == 0 && odd < bucket.m_max) sizes.push_back(odd);
  return sizes;
}

}  // namespace gs
