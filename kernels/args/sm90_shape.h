// How the Hopper kernel spends threads, registers and shared memory on a tile.
#pragma once

#include "kernels/args/tile_shape.h"

namespace gs {

struct Sm90Shape : TileShape {
  static constexpr int kOtherBarriers = 5;  // beside each stage's two
  // A larger buffer for split-K takes the ring's place once that is idle, which costs one more barrier.
  static constexpr int kLargestOwnReduction = 8192;

  // FP8 accumulates each chunk apart, since the tensor cores keep too few bits for a long sum. The widest tiles have
  // room to do so for half of their columns at a time, and that comes sooner with weights in registers.
  GS_PORTABLE constexpr int parts_of_n() const {
    return sums_apart() && tile_n > (promotes() ? 208 : 160) && tile_n % 32 == 0 ? 2 : 1;
  }
  GS_PORTABLE constexpr int accumulator_registers() const {
    return tile_n / 2 * m_blocks + (sums_apart() ? tile_n / 2 / parts_of_n() : 0);
  }

  // The producer warps then form a warpgroup, and hand their registers to the consumers with setmaxnreg.
  GS_PORTABLE constexpr bool moves_registers() const {
    const bool is_tight = accumulator_registers() >= (loader_warps == 3 || consumer_groups() == 3 ? 64 : 96);
    return min_blocks == 1 && is_tight && (consumer_groups() == 2 || consumer_groups() == 3);
  }

  // After the consumers comes the warp that loads scales and bias, then the loader warps.
  GS_PORTABLE constexpr int threads() const {
    return consumer_groups() * kWarpgroupThreads + (moves_registers() ? kWarpgroupThreads : 32 + 32 * loader_warps);
  }

  GS_PORTABLE constexpr int producer_registers() const {
    if (consumer_groups() == 3) return 32;
    return accumulator_registers() > 160 ? 40 : 56;
  }

  // Each of an SM's four schedulers has 512 registers a lane for its warps.
  GS_PORTABLE constexpr int consumer_registers() const {
    if (moves_registers()) return (512 - producer_registers()) / consumer_groups() / 8 * 8;
    const int each = 512 / ((threads() / 32 * min_blocks + 3) / 4) / 8 * 8;
    return each < 255 ? each : 255;
  }

  // Split-K exchanges accumulators in partials: what this many threads hold of one subtile.
  GS_PORTABLE constexpr int partial_threads() const { return throughput ? kWarpgroupThreads : 32; }
  GS_PORTABLE constexpr int partials() const {
    return row_groups() * kWarpgroupThreads / partial_threads() * subtiles();
  }
  GS_PORTABLE constexpr int partial_bytes() const { return partial_threads() * subtile_columns() / 2 * 4; }
  GS_PORTABLE constexpr int reduction_bytes(int split_k) const {
    return (partials() + split_k - 1) / split_k * (split_k * k_slices - 1) * partial_bytes();
  }

  GS_PORTABLE constexpr int store_buffer_bytes() const { return 64 * subtile_columns() * 2; }  // a subtile in 16 bits

  // For TMA stores, per warpgroup: enough for 96 columns, and as many more as cost no stage, since the subtiles that
  // fit leave without a wait. The largest tiles make do with 64 columns where that gives them a fourth stage.
  GS_PORTABLE constexpr int store_buffers() const {
    if (!throughput) return 0;
    if (stores_at_once || subtiles() * subtile_columns() <= 96) return subtiles();
    const int room = 228 * 1024 / min_blocks - 1024 - scale_bias_bytes() - 256;
    const int buffer = row_groups() * store_buffer_bytes();
    const int stage = token_stage_bytes() + unused * chunks() * kChunkBytes + scale_stage_bytes() +
                      weight_stage_bytes(PackedFormat::of(weights, activations, 128, false).block_bytes());
    const int columns_beside_four = (room - 4 * stage) / buffer * subtile_columns();
    const int least = (columns_beside_four >= 64 && columns_beside_four < 96 ? 64 : 96) / subtile_columns();
    const int fitting = least + (room - least * buffer) % stage / buffer;
    return fitting < subtiles() ? fitting : subtiles();
  }

  // The store buffers come first, at 0.
  GS_PORTABLE constexpr SharedLayout shared_layout(int packed_block_bytes, int stages, int split_k) const {
    SharedLayout layout = {};
    layout.tokens = row_groups() * store_buffers() * store_buffer_bytes();
    layout.weights = layout.tokens + stages * token_stage_bytes();
    const int ring_end = layout.weights + stages * weight_stage_bytes(packed_block_bytes);
    layout.reduction = reduction_bytes(split_k) > kLargestOwnReduction ? layout.tokens : ring_end;
    const int reduction_end = layout.reduction + reduction_bytes(split_k);
    layout.scale_bias = ring_end > reduction_end ? ring_end : reduction_end;
    layout.scales = layout.scale_bias + scale_bias_bytes();
    layout.barriers = layout.scales + stages * scale_stage_bytes();
    layout.bytes = layout.barriers + (2 * stages + kOtherBarriers) * 8;
    return layout;
  }
};

}  // namespace gs
