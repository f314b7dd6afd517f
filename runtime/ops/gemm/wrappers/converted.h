// Tactics for formats that no kernel takes directly: another tactic, between conversions through the workspace.
#pragma once

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

using TacticKind = Tactics (*)(const GemmSpec& spec, const Target& target);

// The tactics of `kind`. NVFP4 output is theirs in FP32, quantised afterwards.
Tactics with_any_output(TacticKind kind, const GemmSpec& spec, const Target& target);

// The same on activations that are first widened, exactly, to BF16. None unless FP8 or NVFP4 meets FP4 weights.
Tactics with_widened_activations(TacticKind kind, const GemmSpec& spec, const Target& target);

}  // namespace gs
