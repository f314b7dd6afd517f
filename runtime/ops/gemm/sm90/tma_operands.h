// The Hopper kernel's operands: what TMA can load, and the tensor maps that describe it.
#pragma once

#include "kernels/args/sm90_args.h"
#include "runtime/ops/gemm/tile/tile_kernel.h"

namespace gs {

// Sizes and alignment. Without operands, for dense rows at aligned addresses.
Verdict check_sm90_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands);

// For operands that it accepted, into zeroed `args`.
void fill_sm90_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, Sm90Args& args);

}  // namespace gs
