// The last fallback: any grouped product, on any grid of whole warps. Its tile map has tiles of kGenericTileTokens.
#include "kernels/epilogue/grouped_epilogue.h"
#include "kernels/gemm/generic_tile.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kGenericThreads, 3)
    GS_ENTRY(const __grid_constant__ gs::GenericGroupedArgs args) {
  using namespace gs;
  ptx::pdl_wait();

  const GemmOperands& dense = args.product.dense;
  const PackedLayout packed = packed_layout_of(dense);
  const int64_t columns = generic_tile_columns(dense.n);
  const int64_t items = args.map.tiles * columns;
  const int64_t warps = blockDim.x / kWarpSize;

  for (int64_t index = blockIdx.x * warps + threadIdx.x / kWarpSize; index < items; index += gridDim.x * warps) {
    const Band band = args.map.bands[index / columns];
    if (band.expert < 0) return;
    const auto item = item_in(band, index, columns, kGenericTileTokens);
    const int32_t row = item.first_row + generic_lane_token();
    const int32_t x_row = row < item.row_limit ? args.product.x_rows.at(row) : -1;
    const GenericOutput output =
        generic_tile_product({dense.x, 0, dense.weights, band.expert, packed, item.weight_tile}, x_row);
    const bool leads_channel =
        output.channel < args.product.out_channels && (!packed.rows.gated || threadIdx.x % 2 == 0);
    if (row < item.row_limit && leads_channel) {
      finish_grouped_output(args.product, packed.rows, band.expert, row, x_row, output.channel, output.first,
                            output.second);
    }
  }
}
