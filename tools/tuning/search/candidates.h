#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"
#include "tools/tuning/measure/profiler.h"
#include "tools/tuning/measure/tactic_index.h"
#include "tools/tuning/search/filter.h"
#include "tools/tuning/search/rejections.h"

namespace gs {

// A tactic that the gate accepts.
struct Candidate {
  const Tactic* tactic = nullptr;
  double estimate_us = 0;
  std::vector<const Kernel*> launched = {};
  std::string kernel = {};    // the names of `launched`, or the backend's where the gate sees no launch
  std::string geometry = {};  // `kernel` with its grids and clusters: tactics that share it tend to take alike long

  TacticRef ref(Side side = Side::kSubject) const {
    return {tactic->name(), launched.empty() ? tactic->name() : kernel, side};
  }
};

Candidate make_candidate(const Tactic& tactic, const Plan& plan, int64_t m);
std::vector<TacticRef> refs_of(const std::vector<Candidate>& candidates, Side side = Side::kSubject);

struct CandidateQuery {
  Bucket bucket;  // a candidate is accepted at each of its `probe_sizes`, and estimated at its upper end
  TacticFilter filter = {};
  std::vector<std::string> also = {};  // names beside the listed tactics; unknown ones are passed over
};

struct CandidateList {
  std::vector<Candidate> accepted;  // as the runner would rank them: by tier, then by estimate
  Rejections rejections;
};

CandidateList find_candidates(TacticIndex& tactics, const CandidateQuery& request);

// The tactics that only the live device can name, if the filter could let any through.
std::vector<std::string> discover_allowed(Profiler& profiler, const Case& where, const TacticFilter& filter);

// Where a bucket's winner is verified: the upper end, the lower end and, if both are even, an odd size between.
std::vector<int64_t> probe_sizes(const Bucket& bucket);

}  // namespace gs
