// The tensor-core kernel's compile-time shape and its shared memory, worked out alike by planner and kernel.
#pragma once

#include "args/packed_layout.h"

namespace gs {

constexpr int kWarpgroupThreads = 128;
constexpr int kChunkBytes = 128;  // of one row along K: the span of the swizzle
constexpr int kMaxStages = 32;

// Side A is the instruction's 64-row operand, with tile_m rows in a tile; side B has tile_n.
struct TileShape {
  Format weights;      // never kFp8Row
  Format activations;  // kBf16, kFp16, kFp8 or kFp8Block
  int tile_m;
  int tile_n;
  int tile_k;
  bool weights_on_a;
  int blocks;      // of 64 rows, per warpgroup
  int k_slices;    // warpgroups that share a tile's rows and split each stage's K
  int min_blocks;  // that the registers must let an SM hold
  // A throughput kernel stores through the copy engine, and can multicast and run Stream-K.
  bool throughput;
  int loader_warps = 1;

  GS_PORTABLE constexpr int rows() const { return weights_on_a ? tile_m : tile_n; }
  GS_PORTABLE constexpr int tokens() const { return weights_on_a ? tile_n : tile_m; }
  GS_PORTABLE constexpr int chunk_k() const { return kChunkBytes * 8 / bits_of(activations); }
  GS_PORTABLE constexpr int chunks() const { return tile_k / chunk_k(); }
  GS_PORTABLE constexpr int row_groups() const { return tile_m / (64 * blocks); }
  GS_PORTABLE constexpr int consumer_groups() const { return row_groups() * k_slices; }
  GS_PORTABLE constexpr bool has_block_scales() const { return weights == Format::kFp8Block; }

  // FP8 sums each chunk apart, since the tensor cores keep too few bits for a long sum. The widest tiles have
  // room to do so for half of their columns at a time.
  GS_PORTABLE constexpr int parts_of_n() const { return is_fp8(weights) && tile_n > 208 && tile_n % 32 == 0 ? 2 : 1; }
  GS_PORTABLE constexpr int sum_registers() const {
    return tile_n / 2 * blocks + (is_fp8(weights) ? tile_n / 2 / parts_of_n() : 0);
  }

  // The loaders then form a warpgroup and hand their registers to the consumers.
  GS_PORTABLE constexpr bool moves_registers() const {
    const bool is_tight = sum_registers() >= (loader_warps == 3 || consumer_groups() == 3 ? 64 : 96);
    return min_blocks == 1 && is_tight && (consumer_groups() == 2 || consumer_groups() == 3);
  }

  // After the consumers comes a warp that loads block scales and the epilogue's terms, then the loaders.
  GS_PORTABLE constexpr int threads() const {
    return consumer_groups() * kWarpgroupThreads + (moves_registers() ? kWarpgroupThreads : 32 + 32 * loader_warps);
  }

  GS_PORTABLE constexpr int loader_registers() const {
    if (consumer_groups() == 3) return 32;
    return sum_registers() > 160 ? 40 : 56;
  }

  // A consumer's share of the 16,384 registers of each of an SM's four schedulers.
  GS_PORTABLE constexpr int register_budget() const {
    if (moves_registers()) return (512 - loader_registers()) / consumer_groups() / 8 * 8;
    const int share = 512 / ((threads() / 32 * min_blocks + 3) / 4) / 8 * 8;
    return share < 255 ? share : 255;
  }

  // The epilogue works on a piece at a time: 64 rows of side A by this many of side B.
  GS_PORTABLE constexpr int piece_columns() const {
    if (tile_n <= 32) return tile_n;
    return tile_n % 32 == 0 ? 32 : 16;
  }
  GS_PORTABLE constexpr int pieces() const { return blocks * tile_n / piece_columns(); }

  // The warpgroups that split a tile's K deal its pieces out, a "share" of this many threads' values at a time.
  GS_PORTABLE constexpr int share_threads() const { return throughput ? kWarpgroupThreads : 32; }
  GS_PORTABLE constexpr int shares() const { return row_groups() * kWarpgroupThreads / share_threads() * pieces(); }
  GS_PORTABLE constexpr int share_bytes() const { return share_threads() * piece_columns() / 2 * 4; }

  GS_PORTABLE constexpr int inbox_bytes(int split_k) const {
    return (shares() + split_k - 1) / split_k * (split_k * k_slices - 1) * share_bytes();
  }

  GS_PORTABLE constexpr int sum_bytes() const { return tile_m * tile_n * 4; }
  GS_PORTABLE constexpr int token_stage_bytes() const { return tokens() * chunks() * kChunkBytes; }
  GS_PORTABLE constexpr int weight_stage_bytes(int packed_block_bytes) const {
    return chunks() * (is_four_bit(weights) ? rows() / kPackedRows * packed_block_bytes : rows() * kChunkBytes);
  }

  // For each chunk: a scale per token, then the rows'. In a tile made of 64s each has two, for its even and its odd
  // groups of 8, which are gate and up rows. Other tiles have one for each run of rows that cannot cross a block's
  // edge.
  GS_PORTABLE constexpr bool pairs_block_scales() const { return rows() % 64 == 0; }
  GS_PORTABLE constexpr int rows_per_scale() const { return rows() % 32 == 0 ? 32 : 16; }
  GS_PORTABLE constexpr int row_scales() const { return rows() / rows_per_scale(); }
  GS_PORTABLE constexpr int chunk_scales() const {
    return has_block_scales() ? tokens() + (row_scales() + 1) / 2 * 2 : 0;
  }

  GS_PORTABLE constexpr int scale_stage_bytes() const { return chunks() * chunk_scales() * 4; }
  GS_PORTABLE constexpr int terms_bytes() const { return (2 * rows() + tokens()) * 4; }

  GS_PORTABLE constexpr int store_buffer_bytes() const { return 64 * piece_columns() * 2; }  // a piece in 16 bits

  // Per warpgroup: for 96 columns, and as many more as cost no stage, since the pieces that fit leave without a wait.
  GS_PORTABLE constexpr int store_buffers() const {
    const int least = 96 / piece_columns();
    if (!throughput || pieces() <= least) return throughput ? pieces() : 0;
    const int room = 228 * 1024 / min_blocks - 1024 - terms_bytes() - 256;
    const int buffer = row_groups() * store_buffer_bytes();
    const int stage = token_stage_bytes() + scale_stage_bytes() +
                      weight_stage_bytes(PackedFormat::of(weights, activations, 128, false).block_bytes());
    const int fitting = least + (room - least * buffer) % stage / buffer;
    return fitting < pieces() ? fitting : pieces();
  }
};

// Byte offsets. The stores' buffers come first, at 0.
struct SharedLayout {
  int32_t tokens;
  int32_t weights;
  int32_t inbox;
  int32_t terms;
  int32_t scales;
  int32_t barriers;
  int32_t bytes;

  static constexpr int kOtherBarriers = 5;
  // A larger inbox takes the ring's place once that is idle, which costs one more barrier.
  static constexpr int kLargestOwnInbox = 8192;

  GS_PORTABLE constexpr bool has_inbox_in_ring() const { return inbox == tokens; }

  GS_PORTABLE static constexpr SharedLayout of(const TileShape& shape, int packed_block_bytes, int stages,
                                               int split_k) {
    SharedLayout layout = {};
    layout.tokens = shape.row_groups() * shape.store_buffers() * shape.store_buffer_bytes();
    layout.weights = layout.tokens + stages * shape.token_stage_bytes();
    const int ring_end = layout.weights + stages * shape.weight_stage_bytes(packed_block_bytes);
    layout.inbox = shape.inbox_bytes(split_k) > kLargestOwnInbox ? layout.tokens : ring_end;
    const int inbox_end = layout.inbox + shape.inbox_bytes(split_k);
    layout.terms = ring_end > inbox_end ? ring_end : inbox_end;
    layout.scales = layout.terms + shape.terms_bytes();
    layout.barriers = layout.scales + stages * shape.scale_stage_bytes();
    layout.bytes = layout.barriers + (2 * stages + kOtherBarriers) * 8;
    return layout;
  }
};

}  // namespace gs
