// This cubin's tile, from its knobs, and what the parts of a tensor-core kernel pass each other.
//
// The code in this folder serves every generation. A main loop builds on it like this:
//   1. It defines Tile::kThreads, and lays out shared memory in a SharedLayout.
//   2. It takes WorkItems from a scheduler (scheduler.h).
//   3. One warp calls load_scale_bias for each item, at any time before the item's epilogue.
//   4. Its consumer warps add an item's products into Accumulators, in the layout that wgmma and mma.sync share.
//   5. They call fixup_tile, add up a split K if there is one, and run a TileEpilogue with a store.
#pragma once

#include "kernels/args/tensor_core_args.h"

// Knobs that only some families have.
#ifndef GS_LOADER_WARPS
#define GS_LOADER_WARPS 1
#endif
#ifndef GS_STORE_AT_ONCE
#define GS_STORE_AT_ONCE 0
#endif
#ifndef GS_QUANTIZE_TOKENS
#define GS_QUANTIZE_TOKENS 0
#endif
#ifndef GS_MIN_TILE_N
#define GS_MIN_TILE_N 0
#endif

namespace gs {

constexpr TileShape configured_shape() {
  [[maybe_unused]] constexpr Format kAuto = default_product(Format::GS_WEIGHTS)->activations;
  [[maybe_unused]] constexpr Format kBf16 = Format::kBf16;
  [[maybe_unused]] constexpr Format kFp16 = Format::kFp16;
  [[maybe_unused]] constexpr Format kFp8 = Format::kFp8;
  [[maybe_unused]] constexpr Format kInt8 = Format::kInt8;
  constexpr ProductTraits kProduct = *find_product(Format::GS_WEIGHTS, GS_ACTIVATIONS);
  constexpr MainLoop kMainLoop = main_loop_of(kProduct, GS_LOSSLESS ? Layout::kPacked : Layout::kPlain);
  constexpr int kScaledK = scaled_k_of(kProduct, GS_SHORT_GROUPS);
  return {Format::GS_WEIGHTS,
          GS_ACTIVATIONS,
          kMainLoop,
          GS_TILE_M,
          GS_TILE_N,
          GS_TILE_K,
          GS_TRANSPOSE_MMA_OUTPUT,
          GS_NUM_MMA_PER_WARPGROUP,
          GS_NUM_WARPGROUPS_K,
          GS_MIN_BLOCKS_PER_SM,
          GS_USE_TMA_STORE,
          GS_LOADER_WARPS,
          kScaledK,
          GS_FP16_SCALES,
          GS_STORE_AT_ONCE,
          GS_QUANTIZE_TOKENS,
          GS_MIN_TILE_N == 0 ? 0 : GS_TILE_N - GS_MIN_TILE_N};
}

struct Tile {
  static constexpr Format kWeights = configured_shape().weights;
  static constexpr Format kType = configured_shape().activations;
  static constexpr MainLoop kMainLoop = configured_shape().main_loop;
  static constexpr bool kDecodes = configured_shape().decodes();
  static constexpr bool kWidens = configured_shape().widens();
  static constexpr bool kWeightsPassRegisters = configured_shape().weights_pass_registers();
  static constexpr int kScaledK = configured_shape().scaled_k;
  static constexpr bool kHasFp16Scales = configured_shape().has_fp16_scales;
  static constexpr int kM = configured_shape().tile_m;
  static constexpr int kN = configured_shape().tile_n;
  static constexpr int kLeastN = kN - configured_shape().most_unused;
  static constexpr int kElasticStep = configured_shape().elastic_step();
  static constexpr bool kIsElastic = kLeastN < kN;
  static constexpr bool kWeightsOnA = configured_shape().weights_on_a;
  static constexpr bool kThroughput = configured_shape().throughput;
  static constexpr int kRows = configured_shape().rows();
  static constexpr int kTokens = configured_shape().tokens();
  static constexpr int kChunkK = configured_shape().chunk_k();
  static constexpr int kChunks = configured_shape().chunks();
  static constexpr int kKBlocks = configured_shape().k_blocks();
  static constexpr int kWeightLines = configured_shape().weight_lines();
  static constexpr int kWeightLineBytes = configured_shape().weight_line_bytes();
  static constexpr int kMBlocks = configured_shape().m_blocks;
  static constexpr int kSlices = configured_shape().k_slices;
  static constexpr int kSliceChunks = kChunks / kSlices;
  static constexpr int kRowGroups = configured_shape().row_groups();
  static constexpr int kConsumerWarps = 4 * configured_shape().consumer_groups();
  static constexpr int kMinBlocks = configured_shape().min_blocks;
  static constexpr int kSubtileColumns = configured_shape().subtile_columns();
  static constexpr int kSubtiles = configured_shape().subtiles();
  static constexpr int kTokenStageBytes = configured_shape().token_stage_bytes();
  static constexpr bool kHasBlockScales = configured_shape().has_block_scales();
  static constexpr bool kQuantizesTokens = configured_shape().quantizes_tokens;
  static constexpr bool kWritesFp8Blocks = configured_shape().writes_fp8_blocks();
  static constexpr bool kPairsBlockScales = configured_shape().pairs_block_scales();
  static constexpr int kRowsPerScale = configured_shape().rows_per_scale();
  static constexpr int kRowScales = configured_shape().row_scales();
  static constexpr int kChunkScales = configured_shape().chunk_scales();
  static const int kThreads;  // of a CTA, which the main loop defines

  GS_DEVICE static int tokens(const TileArgs& args) { return kIsElastic ? args.tile_tokens : kTokens; }

  // Only INT4's blocks vary in size.
  GS_DEVICE static int packed_block_bytes(const TileArgs& args) {
    constexpr int kFixed = PackedFormat{kWeights, kType, 1, 0}.block_bytes();
    return kWeights == Format::kInt4 ? args.packed.block_bytes : kFixed;
  }
  GS_DEVICE static int weight_stage_bytes(const TileArgs& args) {
    return configured_shape().weight_stage_bytes(packed_block_bytes(args));
  }
};

extern __shared__ __align__(1024) uint8_t shared_memory[];

GS_DEVICE uint32_t shared_address(int offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)) + offset;
}

template <class Value>
GS_DEVICE Value* shared_at(int offset) {
  return reinterpret_cast<Value*>(shared_memory + offset);
}

// The offsets of a slot's stages.
GS_DEVICE int token_stage(const TileArgs& args, int slot) {
  return args.shared.tokens + slot * (Tile::tokens(args) * Tile::kChunks * kChunkBytes);
}
GS_DEVICE int weight_stage(const TileArgs& args, int slot) {
  return args.shared.weights + slot * Tile::weight_stage_bytes(args);
}
GS_DEVICE int scale_stage(const TileArgs& args, int slot) {
  return args.shared.scales + slot * Tile::kChunks * Tile::kChunkScales * 4;
}

// For a value that a whole warp shares. Knowing that, the compiler keeps it in a uniform register, which is where the
// asynchronous instructions want their operands.
template <class Value>
GS_DEVICE Value uniform(Value value) {
  return __shfl_sync(~0U, value, 0);
}

// threadIdx.x as a new value. Otherwise the compiler works out every address that depends on it ahead of the loop over
// items, and holds them in registers that the main loop needs.
GS_DEVICE uint32_t fresh_thread_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < Tile::kThreads);
  return index;
}

// RowOrder's rules in 32 bits.
GS_DEVICE int channel_of(bool gated, int tile_row) { return gated ? (tile_row >> 4) * 8 + (tile_row & 7) : tile_row; }

// The weight row at a tile row, or a row of the last channel for padding.
GS_DEVICE int nearest_row(const RowOrder& rows, int tile_row) {
  const int channels = static_cast<int>(rows.channels);
  const int channel = min(channel_of(rows.gated, tile_row), channels - 1);
  const int half = rows.gated ? tile_row >> 3 & 1 : 0;
  return rows.interleaved ? 2 * channel + half : half * channels + channel;
}

// A scheduler yields these: one output tile and a range of its K.
struct WorkItem {
  int weight_batch;  // also indexes the epilogue's scales and bias
  int token_batch;   // of the activations and the output
  int row;           // the first tile row, a multiple of Tile::kRows
  int token;         // the first row of the output
  int token_end;
  int step_begin;  // in stages
  int step_end;

  GS_DEVICE int stages() const { return step_end - step_begin; }
};

// The place in its CTA of a thread that multiplies.
struct Consumer {
  int row_group;
  int slice;
  int thread;  // within the warpgroup

  GS_DEVICE static Consumer in_warp(int warp_of_cta) {
    const int group = warp_of_cta / 4;
    return {Tile::kRowGroups == 1 ? 0 : group % Tile::kRowGroups, Tile::kSlices == 1 ? 0 : group / Tile::kRowGroups,
            static_cast<int>(threadIdx.x % kWarpgroupThreads)};
  }

  GS_DEVICE int warp() const { return thread / 32; }
  GS_DEVICE int lane() const { return thread % 32; }
  GS_DEVICE int first_on_a(int block) const { return 64 * (row_group * Tile::kMBlocks + block); }
  GS_DEVICE int barrier_id() const { return 2 + row_group; }  // of its warpgroup's named barrier
};

// For each block, the four values of each 16 x 8 MMA tile along side B.
using Accumulators = float[Tile::kMBlocks][Tile::kN / 2];

}  // namespace gs
