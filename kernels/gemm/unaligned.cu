// The mma.sync product for what the tile kernels cannot load: rows of any length and alignment, any gated width, and
// plain 4-bit weights. It is dense or grouped, and needs no workspace.
//
// A CTA has 16 or 32 weight rows. Its warps take turns along K, each loading both operands straight into registers,
// and then add their sums in a fixed order through shared memory. Nothing else is shared, so it suits few tokens.
#include "kernels/gemm/unaligned/mainloop.h"
#include "kernels/primitives/pdl.h"

namespace gs {

constexpr Format kWeights = Format::GS_WEIGHTS;
constexpr Format kActivations = Format::GS_ACTIVATIONS;
constexpr int kTokens = GS_TILE_M;
constexpr int kWarpSums = kTokens * kUnalignedSumStride;

template <template <Format, Format, int> class WeightLoader>
GS_DEVICE void sum_in_warp(const UnalignedArgs& args, const ProductTile& tile, int first_token, float* sums) {
  UnalignedMainloop<WeightLoader, kWeights, kActivations, kTokens> mainloop(args, tile, first_token);
  mainloop.prefetch_first_steps();
  ptx::pdl_wait();
  mainloop.run();
  mainloop.store_sums(sums + threadIdx.x / 32 * kWarpSums);
}

GS_DEVICE void finish_in_block(const UnalignedArgs& args, const ProductTile& tile, int first_token, const float* sums) {
  const RowOrder& rows = args.tiles.rows;
  const int channels_log2 = (rows.gated ? 2 : 3) + args.row_tiles;
  const int outputs = min(kTokens, tile.end_token - first_token) << channels_log2;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < outputs; i += static_cast<int>(blockDim.x)) {
    const int token = i >> channels_log2;
    const int place = i - (token << channels_log2);
    const int channel = (tile.column << channels_log2) + place;
    if (channel >= args.tiles.product.out_channels) continue;
    const float* of_warp = sums + token * kUnalignedSumStride + (rows.gated ? place / 8 * 16 + place % 8 : place);
    float first = 0;
    float second = 0;
#pragma unroll 2
    for (uint32_t warp = 0; warp < blockDim.x / 32; ++warp, of_warp += kWarpSums) {
      first += of_warp[0];
      if (rows.gated) second += of_warp[8];
    }
    args.tiles.finish(tile, first_token + token, channel, first, second);
  }
}

template <bool kMayBePacked>
GS_DEVICE void run_unaligned(const UnalignedArgs& args) {
  extern __shared__ float sums[];
  // The routing must be complete before it is read, and before a later product starts.
  if (args.tiles.is_grouped != 0) ptx::pdl_wait();
  ptx::pdl_launch_dependents();

  const ProductTile tile = args.tiles.at(static_cast<int32_t>(blockIdx.x));
#pragma unroll 1
  for (int first_token = tile.first_token; first_token < tile.end_token; first_token += kTokens) {
    if (first_token != tile.first_token) __syncthreads();
    if (args.tiles.product.dense.weights.layout == Layout::kPlain) {
      sum_in_warp<PlainWeightLoader>(args, tile, first_token, sums);
    } else if constexpr (kMayBePacked) {
      sum_in_warp<PackedWeightLoader>(args, tile, first_token, sums);
    }
    __syncthreads();
    finish_in_block(args, tile, first_token, sums);
  }
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(32 * gs::kUnalignedMostWarps, 1)
    GS_ENTRY(const __grid_constant__ gs::UnalignedArgs args) {
  gs::run_unaligned<gs::is_four_bit(gs::kWeights)>(args);
}
