// How the mma.sync kernel spends threads and shared memory on a tile. Every warp both loads and multiplies.
#pragma once

#include "kernels/args/tile_shape.h"

namespace gs {

struct Sm80Shape : TileShape {
  static constexpr int kMostStages = 6;

  GS_PORTABLE constexpr int threads() const { return consumer_groups() * kWarpgroupThreads; }

  // Slices of K add up their accumulators in the ring's place, once that is idle.
  GS_PORTABLE constexpr SharedLayout shared_layout(int packed_block_bytes, int stages) const {
    SharedLayout layout = {};
    layout.weights = stages * token_stage_bytes();
    const int ring_end = layout.weights + stages * weight_stage_bytes(packed_block_bytes);
    const int reduction_end = (k_slices - 1) * accumulator_bytes();
    layout.scale_bias = ring_end > reduction_end ? ring_end : reduction_end;
    layout.scales = layout.scale_bias + scale_bias_bytes();
    layout.barriers = layout.bytes = layout.scales + stages * scale_stage_bytes();
    return layout;
  }
};

}  // namespace gs
