#include "tools/tuning/search/candidates.h"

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

Candidate make_candidate(const Tactic& tactic, const Plan& plan, int64_t m) {
  Candidate candidate = {.tactic = &tactic, .estimate_us = tactic.estimate_us(m)};
  for (const Launch& launch : plan.launches()) {
    candidate.launched.push_back(launch.kernel);
    candidate.kernel += (candidate.kernel.empty() ? "" : "+") + launch.kernel->name;
    candidate.geometry += fmt::format("{} {} {} {} ", launch.kernel->name, launch.grid.volume().value(),
                                      launch.cluster.x.value(), launch.cluster.y.value());
  }
  if (candidate.launched.empty()) {
    candidate.kernel = backend_name(tactic.backend());
    candidate.geometry = tactic.name();
  }
  return candidate;
}

std::vector<TacticRef> refs_of(const std::vector<Candidate>& candidates, Side side) {
  std::vector<TacticRef> refs;
  refs.reserve(candidates.size());
  for (const Candidate& candidate : candidates) refs.push_back(candidate.ref(side));
  return refs;
}

CandidateList find_candidates(TacticIndex& tactics, const CandidateQuery& request) {
  const int64_t m = request.bucket.m_max;
  const std::vector<int64_t> sizes = probe_sizes(request.bucket);
  CandidateList found;
  for (const Tactic* tactic : listed_and_named(tactics, request.also)) {
    if (!request.filter.allows(*tactic)) continue;
    Plan plan;
    Verdict verdict = admit_at_each(*tactic, sizes, tactics.device());
    if (verdict) verdict = tactic->plan(planning_call(m, tactics.device()), plan);
    if (verdict) {
      found.accepted.push_back(make_candidate(*tactic, plan, m));
    } else {
      found.rejections.add(verdict);
    }
  }
  const auto rank = [](const Candidate& candidate) {
    return std::tuple(candidate.tactic->tier(), candidate.estimate_us, std::string_view(candidate.tactic->name()));
  };
  std::sort(found.accepted.begin(), found.accepted.end(),
            [&](const Candidate& a, const Candidate& b) { return rank(a) < rank(b); });
  return found;
}

std::vector<std::string> discover_allowed(Profiler& profiler, const Case& where, const TacticFilter& filter) {
  return filter.allows(Backend::kCublasLt) ? profiler.discover(where, Side::kSubject) : std::vector<std::string>();
}

std::vector<int64_t> probe_sizes(const Bucket& bucket) {
  std::vector<int64_t> sizes = {bucket.m_max};
  if (bucket.m_min < bucket.m_max) sizes.push_back(bucket.m_min);
  const int64_t odd = (bucket.m_min + (bucket.m_max - bucket.m_min) / 2) | 1;
  if (bucket.m_min % 2 == 0 && bucket.m_max % 2 == 0 && odd < bucket.m_max) sizes.push_back(odd);
  return sizes;
}

}  // namespace gs
