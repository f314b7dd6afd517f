// The dense product on the CPU.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics host_gemm_tactics(const GemmSpec& spec, const Target& target);

}  // namespace gs
