// The dense tactics for few tokens, on CUDA cores.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics gemv_tactics(const GemmSpec& spec, const Target& target);
Tactics fp4_gemv_tactics(const GemmSpec& spec, const Target& target);

}  // namespace gs
