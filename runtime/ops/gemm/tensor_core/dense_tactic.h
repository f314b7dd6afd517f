// The dense tactics of the tensor-core kernels: one for each entry of the config.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics tensor_core_tactics(const GemmSpec& spec, const Target& target);

}  // namespace gs
