// The last fallback: any GemmOperands, on any grid of whole warps.
#include "kernels/epilogue/epilogue_math.h"
#include "kernels/gemm/generic_tile.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kGenericThreads)
    GS_ENTRY(const __grid_constant__ gs::GemmOperands operands) {
  using namespace gs;
  ptx::pdl_wait();

  const PackedLayout packed = packed_layout_of(operands);
  const int64_t token_tiles = (operands.m + kGenericTileTokens - 1) / kGenericTileTokens;
  const int64_t columns = generic_tile_columns(operands.n);
  const int64_t tiles = token_tiles * columns * operands.batch;
  const int64_t warps = blockDim.x / kWarpSize;

  // Tokens run fastest, so that neighbouring warps share their weight rows.
  for (int64_t tile = blockIdx.x * warps + threadIdx.x / kWarpSize; tile < tiles; tile += gridDim.x * warps) {
    const int64_t token = tile % token_tiles * kGenericTileTokens + generic_lane_token();
    const int64_t column = tile / token_tiles % columns;
    const int64_t batch = tile / token_tiles / columns;
    const GenericOutput output = generic_tile_product({operands.x, batch, operands.weights, batch, packed, column},
                                                      token < operands.m ? token : -1);
    if (output.exists) {
      finish_output(operands.epilogue, packed.rows, batch, token, output.channel, output.first, output.second);
    }
  }
}
