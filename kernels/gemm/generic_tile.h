// One warp's tile of a product in any format, layout, stride and alignment. It uses no shared memory.
//
// Lane l adds k = l, l + 32, ... in order, and the lanes are then summed in a fixed tree. So a sum's bits depend on
// neither its place in the tile nor the other rows.
#pragma once

#include "kernels/args/generic_tile_shape.h"
#include "kernels/formats/matrix_reader.h"

namespace gs {

// What a whole warp multiplies. `packed` also gives K and the order of the weight rows, in either layout.
struct GenericTile {
  const Matrix& x;
  int64_t x_batch;
  const Matrix& weights;
  int64_t weight_batch;
  const PackedLayout& packed;
  int64_t column;  // below generic_tile_columns
};

// One lane's output, as finish_output takes it.
struct GenericOutput {
  bool exists;
  int64_t channel;
  float first;
  float second;
};

GS_DEVICE int lane_in_warp() { return static_cast<int>(threadIdx.x % kWarpSize); }

// The token of the tile, below kGenericTileTokens, whose output this lane receives.
GS_DEVICE int generic_lane_token() { return lane_in_warp() / kGenericTileRows; }

namespace generic_detail {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

using Sums = float[kWarpSize];  // by token, then row

GS_DEVICE void add_products(const float (&x)[kGenericTileTokens], const float (&w)[kGenericTileRows], Sums& sums) {
#pragma unroll
  for (int i = 0; i < kWarpSize; ++i) sums[i] = fmaf(x[i / kGenericTileRows], w[i % kGenericTileRows], sums[i]);
}

// Reads the row that every `kLaneStep`th lane holds; a negative one gives 0. The readers are long, so they appear once,
// in a loop, and a chain of selections keeps `values` in registers.
template <int kLaneStep, int kCount, class Read>
GS_DEVICE void read_rows(int64_t own_row, bool inside_k, float (&values)[kCount], const Read& read) {
#pragma unroll 1
  for (int i = 0; i < kCount; ++i) {
    const int64_t row = __shfl_sync(kAllLanes, own_row, i * kLaneStep);
    const float value = row >= 0 && inside_k ? read(row) : 0;
#pragma unroll
    for (int known = 0; known < kCount; ++known) values[known] = known == i ? value : values[known];
  }
}

GS_DEVICE void sum_any_format(const GenericTile& tile, int64_t x_row, int64_t weight_row, Sums& sums) {
  float x[kGenericTileTokens] = {};
  float w[kGenericTileRows] = {};
  for (int64_t start = 0; start < tile.packed.k; start += kWarpSize) {
    const int64_t k = start + lane_in_warp();
    const bool inside_k = k < tile.packed.k;
    read_rows<kGenericTileRows>(x_row, inside_k, x,
                                [&](int64_t row) { return activation_value(tile.x, tile.x_batch, row, k); });
    read_rows<1>(weight_row, inside_k, w,
                 [&](int64_t row) { return weight_value(tile.weights, tile.packed, tile.weight_batch, row, k); });
    add_products(x, w, sums);
  }
}

// The start of the row that `lane` holds, or null.
GS_DEVICE const uint16_t* half_row(const Matrix& matrix, int64_t batch, int64_t own_row, int lane) {
  const int64_t row = __shfl_sync(kAllLanes, own_row, lane);
  if (row < 0) return nullptr;
  return static_cast<const uint16_t*>(matrix.data) + batch * matrix.batch_stride + row * matrix.row_stride;
}

// The same sums for the commonest case, with all twelve loads in flight at once.
GS_DEVICE void sum_halves(const GenericTile& tile, int64_t x_row, int64_t weight_row, Sums& sums) {
  const uint16_t* x_rows[kGenericTileTokens];
  const uint16_t* weight_rows[kGenericTileRows];
#pragma unroll
  for (int i = 0; i < kGenericTileTokens; ++i) x_rows[i] = half_row(tile.x, tile.x_batch, x_row, i * kGenericTileRows);
#pragma unroll
  for (int i = 0; i < kGenericTileRows; ++i) weight_rows[i] = half_row(tile.weights, tile.weight_batch, weight_row, i);

#pragma unroll 1
  for (int64_t k = lane_in_warp(); k < tile.packed.k; k += kWarpSize) {
    const auto read = [&](const uint16_t* row) { return half_to_float(tile.x.format, row != nullptr ? row[k] : 0); };
    float x[kGenericTileTokens];
    float w[kGenericTileRows];
#pragma unroll
    for (int i = 0; i < kGenericTileTokens; ++i) x[i] = read(x_rows[i]);
#pragma unroll
    for (int i = 0; i < kGenericTileRows; ++i) w[i] = read(weight_rows[i]);
    add_products(x, w, sums);
  }
}

// Lane l gets the total of sums[l]: each round gives half of the values to the partner and adds the partner's other.
template <int kHalf = kWarpSize / 2>
GS_DEVICE float sum_across_lanes(Sums& sums) {
  const bool is_upper = (lane_in_warp() & kHalf) != 0;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float lower = sums[i];
    const float upper = sums[i + kHalf];
    sums[i] = (is_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, is_upper ? lower : upper, kHalf);
  }
  if constexpr (kHalf > 1) sum_across_lanes<kHalf / 2>(sums);
  return sums[0];
}

}  // namespace generic_detail

// Every lane of the warp calls this. `x_row` is the row of x for the lane's generic_lane_token, which may be gathered
// from anywhere, or -1 if there is none.
GS_DEVICE GenericOutput generic_tile_product(const GenericTile& tile, int64_t x_row) {
  const RowOrder& rows = tile.packed.rows;
  const int64_t slot = tile.column * kGenericTileRows + lane_in_warp() % kGenericTileRows;
  const int64_t channel = rows.gated ? slot / 2 : slot;
  const int half = rows.gated ? lane_in_warp() % 2 : 0;
  const int64_t weight_row = channel < rows.channels ? rows.row_of(channel, half) : -1;

  generic_detail::Sums sums = {};
  if (is_16_bit(tile.x.format) && tile.weights.format == tile.x.format && tile.weights.layout == Layout::kPlain) {
    generic_detail::sum_halves(tile, x_row, weight_row, sums);
  } else {
    generic_detail::sum_any_format(tile, x_row, weight_row, sums);
  }
  const float first = generic_detail::sum_across_lanes(sums);
  const float second = __shfl_down_sync(generic_detail::kAllLanes, first, 1);
  return {x_row >= 0 && weight_row >= 0 && half == 0, channel, first, second};
}

}  // namespace gs
