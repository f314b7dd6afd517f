#pragma once

#include "gemmsmith/permute.h"
#include "kernels/args/permute.h"
#include "runtime/ops/permute/problem.h"

namespace gs {

// Checks one call's tensors against the problem and fills in their strides. Allocates only to throw bad input.
PermuteOperands permute_operands(const PermuteProblem& problem, const gemmsmith_permute_args& args);

}  // namespace gs
