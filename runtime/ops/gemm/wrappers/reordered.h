#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

// Puts act-order's copy of x before each of these, which are for the same problem without it.
Tactics with_reordered_x(Tactics products, const GemmSpec& spec, const Target& target);

}  // namespace gs
