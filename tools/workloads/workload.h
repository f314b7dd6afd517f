#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/condition.h"
#include "tools/workloads/common/work_item.h"

namespace gs {

// WORK, as the command line gives it.
struct WorkRequest {
  std::optional<std::filesystem::path> path;  // a workload, a model or a shape list
  Fields fields;           // problem flags, "op" and "name" too. With a path, they override each problem's own
  std::vector<int64_t> m;  // if any, they replace the token counts
  std::vector<Condition> where;
  Deployment deployment = {};
  bool variants = true;
};

// Every problem, those of a model or shape list that this build cannot compute too. Throws bad input, naming file,
// place and cause; also if no problem is left.
Workload read_workload(const WorkRequest& request);

// For commands that run problems: every item has its `problem`, variants are items too, and a note names each one left
// out and why. Throws unsupported if none is left.
Workload read_computable_workload(const WorkRequest& request);

// A line for each reason why items have no `problem`, with their names.
std::vector<std::string> causes_of_skipping(const std::vector<WorkItem>& items);

}  // namespace gs
