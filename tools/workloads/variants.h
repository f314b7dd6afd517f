// The other problems that engines run for a layer: with another epilogue, in parts, or to normalise or quantise its
// input.
#pragma once

#include "tools/workloads/common/work_item.h"

namespace gs {

// Those that follow from a model's formats, once flags have settled them. `item` has its `problem`.
void add_format_variants(WorkItem& item);

// Makes each variant's problem, with the flags in `overrides` on top, and drops those that cannot be computed or add
// nothing. Throws bad input for a typed one that makes no sense.
void resolve_variants(WorkItem& item, const Fields& overrides, bool typed_by_user);

// Each item, and after it those of its variants that no other item covers, with a count of 0.
std::vector<WorkItem> with_variants_as_items(const std::vector<WorkItem>& items);

}  // namespace gs
