// A tensor-core kernel's compile-time tile, worked out alike by planner and kernel, for any generation.
#pragma once

#include "kernels/args/packed_layout.h"
#include "kernels/args/products.h"

namespace gs {

constexpr int kWarpgroupThreads = 128;
constexpr int kChunkBytes = 128;  // of one row along K: the span of the swizzle
constexpr int kChunkSteps = 4;    // an instruction takes 32 bytes of K
constexpr int kMaxStages = 32;

// Side A is the MMA's first operand, with tile_m rows in a tile; side B has tile_n. Four warps, a warpgroup, take
// blocks of 64 rows of side A, 16 rows each, against all of side B.
struct TileShape {
  Format weights;      // never kFp8Row
  Format activations;  // nor this
  MainLoop main_loop;
  int tile_m;
  int tile_n;
  int tile_k;
  bool weights_on_a;
  int m_blocks;    // of 64 rows, per warpgroup
  int k_slices;    // warpgroups that hold the same rows and split each stage's K
  int min_blocks;  // CTAs that the registers must let an SM hold
  // A throughput kernel is for large M, and has Stream-K and multicast. The others are for latency.
  bool throughput;
  int loader_warps = 1;
  int scaled_k = 0;  // see scaled_k_of
  bool has_fp16_scales = false;
  bool stores_at_once = false;    // shared memory holds the whole output, at the price of a stage
  bool quantizes_tokens = false;  // x is BF16, and the loader makes the activations of it
  // An elastic tile can leave out some of side B's tokens, so that its tiles fill the last wave of any M. The planner
  // sets how many for each launch.
  int most_unused = 0;
  int unused = 0;

  // Each width has a main loop of its own, and only that of 16-bit weights is short enough for every multiple of 8.
  GS_PORTABLE constexpr int elastic_step() const {
    return main_loop == MainLoop::kDirect && is_16_bit(activations) ? 8 : 16;
  }
  GS_PORTABLE constexpr int used_n() const { return tile_n - unused; }
  GS_PORTABLE constexpr int rows() const { return weights_on_a ? tile_m : tile_n; }
  GS_PORTABLE constexpr int tokens() const { return weights_on_a ? used_n() : tile_m; }
  GS_PORTABLE constexpr int chunk_k() const { return kChunkBytes * 8 / bits_of(activations); }
  GS_PORTABLE constexpr int chunks() const { return tile_k / chunk_k(); }
  GS_PORTABLE constexpr int row_groups() const { return tile_m / (64 * m_blocks); }
  GS_PORTABLE constexpr int consumer_groups() const { return row_groups() * k_slices; }
  GS_PORTABLE constexpr bool decodes() const { return main_loop == MainLoop::kDecoded; }  // from the packed layout
  GS_PORTABLE constexpr bool promotes() const { return main_loop == MainLoop::kPromoted; }
  GS_PORTABLE constexpr bool widens() const { return main_loop == MainLoop::kWidened; }
  GS_PORTABLE constexpr bool weights_pass_registers() const { return decodes() || widens(); }
  GS_PORTABLE constexpr bool sums_apart() const { return promotes() || scaled_k > 0; }
  GS_PORTABLE constexpr bool has_block_scales() const { return activations == Format::kFp8Block; }
  // Gated, a tile is then one block of the next product's activations, and four lanes hold a token's part of it.
  GS_PORTABLE constexpr bool writes_fp8_blocks() const {
    return has_block_scales() && throughput && !weights_on_a && tile_n == 256 && m_blocks == 1;
  }

  // A stage of plain weights is [line][row][the line's bytes]. Lines are chunks, unless the weights are narrower than
  // the tokens.
  GS_PORTABLE constexpr int weight_line_bytes() const {
    return widens() && tile_k < kChunkBytes ? tile_k : kChunkBytes;
  }
  GS_PORTABLE constexpr int weight_lines() const { return widens() ? tile_k / weight_line_bytes() : chunks(); }
  GS_PORTABLE constexpr int k_blocks() const { return tile_k / kPackedK; }  // of packed weights

  // The epilogue works on a subtile at a time: 64 rows of side A by this many of side B.
  GS_PORTABLE constexpr int subtile_columns() const {
    if (tile_n <= 32) return tile_n;
    if (stores_at_once && !weights_on_a && tile_n % 64 == 0) return 64;  // TMA then writes whole lines
    return tile_n % 32 == 0 ? 32 : 16;
  }
  GS_PORTABLE constexpr int subtiles() const { return m_blocks * tile_n / subtile_columns(); }

  GS_PORTABLE constexpr int accumulator_bytes() const { return tile_m * tile_n * 4; }
  GS_PORTABLE constexpr int token_stage_bytes() const { return tokens() * chunks() * kChunkBytes; }
  GS_PORTABLE constexpr int weight_stage_bytes(int packed_block_bytes) const {
    if (decodes()) return k_blocks() * (rows() / kPackedRows * packed_block_bytes);
    return weight_lines() * rows() * weight_line_bytes();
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
  GS_PORTABLE constexpr int scale_bias_bytes() const { return (rows() + tile_m + tile_n) * 4; }
};

// Byte offsets into a CTA's shared memory. The main loop lays them out, and may leave a region empty.
struct SharedLayout {
  int32_t tokens;  // the stages of each operand
  int32_t weights;
  int32_t reduction;  // split-K's partial sums
  int32_t scale_bias;
  int32_t scales;  // the stages of FP8 block scales
  int32_t barriers;
  int32_t bytes;

  GS_PORTABLE constexpr bool reduces_in_ring() const { return reduction == tokens; }
};

}  // namespace gs
