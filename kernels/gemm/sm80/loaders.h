// The loaders of one work item's operands. Every thread of the CTA takes part, with cp.async. All that lies past the
// end of K or of the item's tokens arrives as zeros.
#pragma once

#include "kernels/gemm/sm80/config.h"
#include "kernels/primitives/cp_async.h"

namespace gs {

// Rows of an unpacked operand, which may lie anywhere. Eight threads copy one row's chunk.
template <int kRows, bool kHasGaps, int kChunks = Tile::kChunks>
class RowLoader {
 public:
  // `row_of` gives the matrix's row for a row of the tile. With kHasGaps, -1 is a row of zeros.
  template <class RowOf>
  GS_DEVICE RowLoader(const AlignedRows& matrix, int batch, uint32_t thread, const RowOf& row_of)
      : matrix_(matrix), thread_(thread), start_(matrix.data + batch * matrix.batch_stride + first_byte()) {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) rows_[i] = row_of((first_line() + i * kLines) % kRows);
  }

  GS_DEVICE void load(int stage, int step, int row_bytes) const {
    const int offset = step * kStageBytes;
    if (offset + kStageBytes <= row_bytes) {
      for_each_copy(stage, offset, [](uint32_t to, const uint8_t* from, int row, int /*byte*/) {
        kHasGaps ? ptx::cp_async_16_or_zero(to, from, row < 0) : ptx::cp_async_16(to, from);
      });
    } else {
      for_each_copy(stage, offset, [&](uint32_t to, const uint8_t* from, int row, int byte) {
        ptx::cp_async_16_padded(to, from, kHasGaps && row < 0 ? 0 : min(max(row_bytes - byte, 0), 16));
      });
    }
  }

 private:
  static constexpr int kStageBytes = kChunks * kChunkBytes;  // of a row
  static constexpr int kLines = Tile::kThreads / 8;          // rows' chunks that the CTA copies at once
  static constexpr int kRowsEach = kRows > kLines ? kRows / kLines : 1;
  static constexpr int kChunkStep = kLines > kRows ? kLines / kRows : 1;
  static_assert(kRows % kLines == 0 || kLines % kRows == 0);

  GS_DEVICE int first_line() const { return static_cast<int>(thread_ / 8); }
  GS_DEVICE int first_chunk() const { return kChunkStep > 1 ? first_line() / kRows : 0; }
  GS_DEVICE int first_byte() const { return first_chunk() * kChunkBytes + static_cast<int>(thread_ % 8) * 16; }

  // Opaque, or the compiler would keep every row's 64-bit address from step to step.
  GS_DEVICE const uint8_t* in_row(const uint8_t* from, int row) const {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(row), "r"(matrix_.row_stride));
    return from;
  }

  template <class Copy>
  GS_DEVICE void for_each_copy(int stage, int offset, const Copy& copy) const {
    const uint32_t to = shared_address(stage + swizzled_offset(first_line(), thread_ % 8));
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const uint8_t* from = in_row(start_ + offset, rows_[i]);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += kChunkStep) {
        if (chunk + kChunkStep > kChunks && first_chunk() + chunk >= kChunks) break;
        copy(to + (chunk * kRows + i * kLines) * kChunkBytes, from + chunk * kChunkBytes, rows_[i],
             offset + first_byte() + chunk * kChunkBytes);
      }
    }
  }

  const AlignedRows& matrix_;
  uint32_t thread_;
  const uint8_t* start_;
  int rows_[kRowsEach];
};

template <bool kIsPacked>
class WeightLoader;

template <>
class WeightLoader<false> {
 public:
  GS_DEVICE WeightLoader(const Sm80Args& args, const WorkItem& item, uint32_t thread)
      : rows_(args.weights, item.weight_batch, thread,
              [&](int row) { return nearest_row(args.rows, item.row + row); }) {}

  GS_DEVICE void load(const Sm80Args& args, int step, int slot) const {
    rows_.load(weight_stage(args, slot), step, Tile::kWidens ? args.row_bytes / 2 : args.row_bytes);
  }

 private:
  RowLoader<Tile::kRows, false, Tile::kWeightLines> rows_;
};

// A stage is [row tile][K block] blocks, so each row tile's part is one run of bytes. Past the matrix's last row tile
// it repeats that one, whose rows are then never stored.
template <>
class WeightLoader<true> {
 public:
  GS_DEVICE WeightLoader(const Sm80Args& args, const WorkItem& item, uint32_t thread)
      : own_(static_cast<int>(thread) * 16) {
    const uint8_t* matrix = args.packed.data + item.weight_batch * args.packed.batch_stride;
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const int64_t row_tile = min(item.row / kPackedRows + tile, args.packed.row_tiles - 1);
      starts_[tile] = matrix + row_tile * args.packed.k_blocks * Tile::packed_block_bytes(args) + own_;
    }
  }

  GS_DEVICE void load(const Sm80Args& args, int step, int slot) const {
    const int block_bytes = Tile::packed_block_bytes(args);
    const int run_bytes = Tile::kKBlocks * block_bytes;
    const int bytes_in_k = min(args.packed.k_blocks - step * Tile::kKBlocks, Tile::kKBlocks) * block_bytes;
    const uint32_t stage = shared_address(weight_stage(args, slot) + own_);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const uint8_t* from = starts_[tile] + int64_t{step} * run_bytes;
#pragma unroll
      for (int at = 0; at < Tile::kKBlocks * kLargestBlockBytes; at += kPassBytes) {
        if (at + kPassBytes > Tile::kKBlocks * kPackedCodeBytes && at + own_ >= run_bytes) break;
        ptx::cp_async_16_or_zero(stage + tile * run_bytes + at, from + at,
                                 Tile::kKBlocks > 1 && at + own_ >= bytes_in_k);
      }
    }
  }

 private:
  static constexpr int kRowTiles = Tile::kRows / kPackedRows;
  static constexpr int kPassBytes = Tile::kThreads * 16;
  static constexpr int kLargestBlockBytes = PackedFormat{Tile::kWeights, Tile::kType, 2, 1}.block_bytes();

  int own_;  // this thread's first byte of a run
  const uint8_t* starts_[kRowTiles];
};

// FP8 block scales, in the layout that tile/block_scales.h reads. A thread copies the same entries of every chunk.
template <class Rows>
class BlockScaleLoader {
 public:
  template <class Args>
  GS_DEVICE BlockScaleLoader(const Args& args, const WorkItem& item, uint32_t thread)
      : thread_(static_cast<int>(thread)) {
    const BlockScales& of_tokens = args.core.token_block_scales;
    const BlockScales& of_weights = args.core.weight_block_scales;
#pragma unroll
    for (int i = 0; i < kEntriesEach; ++i) {
      if (entry(i) < Tile::kTokens) {
        const int token = item.token + entry(i);
        const int source = token < item.token_end ? Rows::source_row(args, item, token) : -1;
        starts_[i] = source < 0 ? nullptr : of_tokens.values + item.token_batch * of_tokens.batch_stride + source;
      } else {
        const int index = entry(i) - Tile::kTokens;
        const int row = nearest_row(args.core.rows, item.row + index / 2 * 64 + index % 2 * 8);
        starts_[i] = of_weights.values + item.weight_batch * of_weights.batch_stride + (row >> 7) * of_weights.stride;
      }
    }
  }

  GS_DEVICE void load(const Sm80Args& args, int step, int slot) const {
#pragma unroll
    for (int i = 0; i < kEntriesEach; ++i) {
      const int64_t stride = entry(i) < Tile::kTokens ? args.token_block_scales.stride : 1;
#pragma unroll
      for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
        const int in_k = step * Tile::kChunks + chunk;
        ptx::cp_async_4_or_zero(shared_address(scale_stage(args, slot) + 4 * (chunk * Tile::kChunkScales + entry(i))),
                                starts_[i] + in_k * stride, entry(i) < Tile::kChunkScales,
                                starts_[i] == nullptr || in_k >= args.k_chunks);
      }
    }
  }

 private:
  static constexpr int kEntriesEach = Tile::kHasBlockScales ? (Tile::kChunkScales - 1) / Tile::kThreads + 1 : 1;

  GS_DEVICE int entry(int i) const { return thread_ + i * Tile::kThreads; }

  int thread_;
  const float* starts_[kEntriesEach];  // null for zeros
};

// `Rows` is a class of tile/token_rows.h.
template <class Rows>
class StageLoader {
 public:
  template <class Args>
  GS_DEVICE StageLoader(const Args& args, const WorkItem& item, uint32_t thread)
      : args_(args.core),
        step_end_(item.step_end),
        weights_(args.core, item, thread),
        tokens_(args.core.tokens, item.token_batch, thread,
                [&](int row) {
                  return item.token + row < item.token_end ? Rows::source_row(args, item, item.token + row) : -1;
                }),
        block_scales_(args, item, thread) {}

  // Commits one group of copies even past the item's last step, so that a count of groups tells the stage.
  GS_DEVICE void load(int step, int slot) const {
    if (step < step_end_) {
      weights_.load(args_, step, slot);
      tokens_.load(token_stage(args_, slot), step, args_.row_bytes);
      if constexpr (Tile::kHasBlockScales) block_scales_.load(args_, step, slot);
    }
    ptx::cp_async_commit();
  }

 private:
  const Sm80Args& args_;
  int step_end_;
  WeightLoader<Tile::kDecodes> weights_;
  RowLoader<Tile::kTokens, true> tokens_;
  BlockScaleLoader<Rows> block_scales_;
};

}  // namespace gs
