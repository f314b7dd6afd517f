// Dense tile tactics for any shape and any pointers.
#pragma once

#include "runtime/ops/gemm/wrappers/converted.h"

namespace gs {

// The tactics of `kind`, which loads whole, aligned vectors of 16 bytes, with the steps around them that this problem
// needs. Where it needs none they keep their names, and copy only what a call has misaligned.
Tactics with_any_shape(TacticKind kind, const GemmSpec& spec, const Target& target);

// `product` is a tactic for sums_spec(spec).
std::unique_ptr<Tactic> with_separate_epilogue(std::unique_ptr<Tactic> product, const GemmSpec& spec,
                                               const Target& target);

}  // namespace gs
