// The table of operations: the only place outside their own folders that names them.
#include <vector>

#include "runtime/ops/gemm/problem.h"
#include "runtime/ops/moe/problems.h"
#include "runtime/ops/norm/problem.h"
#include "runtime/ops/permute/problem.h"
#include "runtime/ops/quantize/problem.h"
#include "runtime/tactic/problem.h"

namespace gs {

std::span<const Operation> operations() {
  static const std::vector<Operation> table = {
      gemm_operation(),     moe_operation(),  grouped_operation(),
      quantize_operation(), norm_operation(), permute_operation(),
  };
  return table;
}

}  // namespace gs
