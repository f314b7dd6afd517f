// Flags beside a file change how its problems are computed, never which they are.
#pragma once

#include <vector>

#include "tools/workloads/common/work_item.h"

namespace gs {

// Throws bad input for a flag that gives a size, or that no item can take.
void check_overrides(const Fields& overrides, const std::vector<WorkItem>& items);

// New weights bring their own defaults, but an FP16 model stays one.
Fields overridden(Fields fields, const Fields& overrides);

// Those whose values go with one format of weights.
void erase_format_fields(Fields& fields);

}  // namespace gs
