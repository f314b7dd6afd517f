// The knobs of the grouped tensor-core kernel, as its planner reads them.
#pragma once

#include "runtime/registry/families/tensor_core.h"

namespace gs {

enum class GroupedSchedule { kStatic, kPersistent, kWorkStealing };

TileShape grouped_shape_from(const Fields& knobs);
GroupedSchedule grouped_scheduler_from(const Fields& knobs);

}  // namespace gs
