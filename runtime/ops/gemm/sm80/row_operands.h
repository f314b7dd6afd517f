// The mma.sync kernel's operands: what cp.async can load, and where it lies.
#pragma once

#include "kernels/args/sm80_args.h"
#include "runtime/ops/gemm/tile/tile_kernel.h"

namespace gs {

// Sizes and alignment. Without operands, for dense rows at aligned addresses.
Verdict check_sm80_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands);

// For operands that it accepted, into zeroed `args`.
void fill_sm80_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, Sm80Args& args);

}  // namespace gs
