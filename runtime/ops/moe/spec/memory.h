// The memory that a grouped product and a layer read and write, for the overlap check.
#pragma once

#include "runtime/ops/common/overlap.h"
#include "runtime/ops/moe/spec/operands.h"

namespace gs {

void check_operands_apart(OverlapCheck& check, const GroupedSpec& spec, const GroupedOperands& operands);
void check_operands_apart(OverlapCheck& check, const MoeSpec& spec, int64_t m, const MoeOperands& operands);

}  // namespace gs
