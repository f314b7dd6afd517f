// What `explain` says of one problem at one M.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/base/json.h"
#include "runtime/runner/selection.h"
#include "tools/tuning/search/filter.h"
#include "tools/workloads/workload.h"

namespace gs {

struct Explanation {
  const WorkItem& item;
  int64_t m;
  Selection selection;
  const Ranking& ranking;
};

// Both list only the tactics that pass `filter`.
Json explanation_json(const Explanation& explanation, const DeviceDescription& device, const TacticFilter& filter);
void print_explanation(const Explanation& explanation, const DeviceDescription& device, const TacticFilter& filter,
                       bool in_full);

}  // namespace gs
