#pragma once

#include <string>
#include <vector>

#include "tools/workloads/common/module.h"
#include "tools/workloads/common/work_item.h"

namespace gs {

// Joins modules into the products of one rank, as vLLM does, and adds them to the workload with their variants and the
// count of layers that have each. `dtype` is bf16 or fp16. Throws bad input for a split that cannot be made.
void add_rank_problems(std::vector<Module> modules, const Deployment& deployment, const std::string& dtype,
                       Workload& workload);

}  // namespace gs
