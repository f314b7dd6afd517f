// The source of scaled parts for 8-bit weights against 16-bit tokens. Each thread reads its own two rows' scales from
// global memory, a stage ahead. They are few, and most of them are in the L1 by then.
#pragma once

#include "kernels/formats/scale_layout.h"
#include "kernels/gemm/tile/byte_words.h"
#include "kernels/gemm/tile/scaled_part.h"
#include "kernels/primitives/global_memory.h"

namespace gs {

class WidenedParts {
 public:
  using Mma = HalfMma;

  GS_DEVICE WidenedParts(const TileArgs& args, const Consumer& consumer, const WorkItem& item)
      : args_(args), consumer_(consumer) {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) rows_[row] = scale_row(args, consumer, item, row);
    if (item.stages() > 0) load_scales(item.step_begin);
  }

  // The four lanes of a row take turns along its scales.
  GS_DEVICE static void prefetch(const TileArgs& args, const Consumer& consumer, const WorkItem& item) {
    constexpr int kSectorScales = 32 / kScaleBytes;
    if (item.stages() <= 0) return;
    const int first = column_of(args, item.step_begin * kStageParts);
    const int last = column_of(args, item.step_end * kStageParts - 1);
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
      const uint8_t* scales = scale_row(args, consumer, item, row);
#pragma unroll 1
      for (int column = first + consumer.lane() % 4 * kSectorScales; column <= last; column += 4 * kSectorScales) {
        ptx::prefetch_l2(scales + offset_of(args, column));
      }
    }
    __syncwarp();
  }

  GS_DEVICE void enter(int step) {
#pragma unroll
    for (int i = 0; i < ScaledPart::kInSlice * kOwnRows; ++i) scales_[i] = next_scales_[i];
    load_scales(step + 1);
  }

  GS_DEVICE ScaledPart read(int slot, int part, int block) const {
    ScaledPart scaled;
    ByteWords(args_, consumer_, slot, ScaledPart::chunk_of(part), block)
        .decode(ScaledPart::step_of(part), {}, scaled.fragments);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t bits = scales_[part / kPartsTogether * kPartsTogether * kOwnRows + 2 * block + half];
      scaled.scales[half] = kIsE8m0 ? e8m0_to_float(static_cast<uint8_t>(bits)) : float_from_bits(bits);
    }
    return scaled;
  }

  template <int kColumns>
  GS_DEVICE void settle(ScaledPart& /*scaled*/, int /*slot*/, int /*part*/, int /*block*/, float* /*sums*/) const {}

 private:
  static constexpr bool kIsE8m0 = Tile::kWeights == Format::kMxfp8;
  static constexpr bool kIsSquare = Tile::kWeights == Format::kFp8Block;  // 128 rows share a scale
  static constexpr int kScaleBytes = kIsE8m0 ? 1 : 4;
  static constexpr int kOwnRows = 2 * Tile::kMBlocks;
  static constexpr int kStageParts = ScaledPart::kInSlice * Tile::kSlices;
  static constexpr int kPartsTogether = kIsSquare && ScaledPart::kInSlice % 2 == 0 ? 2 : 1;  // known to share a scale

  GS_DEVICE static const uint8_t* scale_row(const TileArgs& args, const Consumer& consumer, const WorkItem& item,
                                            int own) {
    const BlockScales& scales = args.weight_block_scales;
    const int in_tile = consumer.first_on_a(own / 2) + 16 * consumer.warp() + consumer.lane() / 4 + own % 2 * 8;
    const int row = nearest_row(args.rows, item.row + in_tile) >> (kIsSquare ? 7 : 0);
    const ScaleLayout layout = kIsE8m0 ? args.scale_columns.layout : ScaleLayout::kLinear;
    return reinterpret_cast<const uint8_t*>(scales.values) +
           (item.weight_batch * scales.batch_stride + scale_offset(layout, row, 0, scales.stride)) * kScaleBytes;
  }

  // Past K the last scale repeats, and meets zeros.
  GS_DEVICE static int column_of(const TileArgs& args, int part) {
    const int column = kIsE8m0 ? part : (kIsSquare ? part >> 1 : args.scale_columns.parts_each.quotient(part));
    return min(column, args.scale_columns.last);
  }

  GS_DEVICE static int64_t offset_of(const TileArgs& args, int column) {
    if constexpr (!kIsE8m0) return int64_t{column} * kScaleBytes;
    return int64_t{column >> 2} * scale_offset(args.scale_columns.layout, 0, 4, 0) + (column & 3);
  }

  GS_DEVICE void load_scales(int step) {
#pragma unroll
    for (int part = 0; part < ScaledPart::kInSlice; part += kPartsTogether) {
      const int64_t offset =
          offset_of(args_, column_of(args_, step * kStageParts + consumer_.slice * ScaledPart::kInSlice + part));
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row) {
        next_scales_[part * kOwnRows + row] = ptx::load_early<kScaleBytes>(rows_[row] + offset);
      }
    }
  }

  const TileArgs& args_;
  const Consumer& consumer_;
  const uint8_t* rows_[kOwnRows];
  uint32_t scales_[ScaledPart::kInSlice * kOwnRows];
  uint32_t next_scales_[ScaledPart::kInSlice * kOwnRows] = {};
};

}  // namespace gs
