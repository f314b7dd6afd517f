#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"
#include "tools/tuning/filter.h"
#include "tools/tuning/lab.h"
#include "tools/tuning/rejections.h"
#include "tools/tuning/tactic_index.h"

namespace gs {

// A tactic that the gate accepts.
struct Prospect {
  const Tactic* tactic = nullptr;
  double estimate_us = 0;
  std::vector<const Kernel*> launched = {};
  std::string kernel = {};    // the names of `launched`, or the backend's where the gate sees no launch
  std::string geometry = {};  // `kernel` with its grids and clusters: tactics that share it tend to take alike long

  Contender contender(Side side = Side::kSubject) const {
    return {tactic->name(), launched.empty() ? tactic->name() : kernel, side};
  }
};

Prospect make_prospect(const Tactic& tactic, const Plan& plan, int64_t m);
std::vector<Contender> contenders_of(const std::vector<Prospect>& prospects, Side side = Side::kSubject);

struct SurveyRequest {
  Bucket bucket;  // a prospect is accepted at each of its `probe_sizes`, and estimated at its upper end
  TacticFilter filter = {};
  std::vector<std::string> also = {};  // names beside the listed tactics; unknown ones are passed over
};

struct Survey {
  std::vector<Prospect> accepted;  // as the runner would rank them: by tier, then by estimate
  Rejections rejections;
};

Survey survey(TacticIndex& tactics, const SurveyRequest& request);

// The tactics that only the live device can name, if the filter could let any through.
std::vector<std::string> discover_allowed(Lab& lab, const Case& where, const TacticFilter& filter);

// Where a bucket's winner is verified: the upper end, the lower end and, if both are even, an odd size between.
std::vector<int64_t> probe_sizes(const Bucket& bucket);

}  // namespace gs
