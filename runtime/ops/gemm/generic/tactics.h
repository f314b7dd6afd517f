// The last resort on a GPU: any format, size and alignment.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics generic_gemm_tactics(const GemmSpec& spec, const Target& target);

}  // namespace gs
