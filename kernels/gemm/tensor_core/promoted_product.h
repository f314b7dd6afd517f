// FP8: the tensor cores keep about 13 bits of a sum, so each 128 of K is summed apart and added in FP32, with its
// block scales if it has any. Another warpgroup multiplies meanwhile.
#pragma once

#include "gemm/tensor_core/stages.h"
#include "gemm/tensor_core/turns.h"

namespace gs {

// `Scales` is a class of chunk_scales.h.
template <class Scales, int kColumns>
class PromotedProduct {
 public:
  GS_DEVICE PromotedProduct(const TensorCoreArgs& args, const Consumer& consumer) : args_(args), consumer_(consumer) {}

  GS_DEVICE void add(StageReader& reader, int stages, Sums& sums) {
    if constexpr (Turns::kAreTaken) {
      add_in_turns(reader, stages, sums);
    } else {
      multiply_stages<false>(reader, stages, [&](const StageOperands& operands, const auto& meanwhile) {
#pragma unroll
        for (int at = 0; at < Tile::kStageParts; ++at) {
          const Scales scales = read_scales(operands.slot(), at);
          start(operands, at);
          if (at + 1 == Tile::kStageParts) meanwhile();
          wait();
          promote(scales, at, sums);
        }
      });
    }
  }

 private:
  static constexpr int kPartColumns = kColumns / Tile::kPartsOfN;

  // A part is one chunk of K, for one block of side A and some columns of side B.
  GS_DEVICE static constexpr int chunk_of(int at) { return at / Tile::kPartsOfN / Tile::kBlocks; }
  GS_DEVICE static constexpr int block_of(int at) { return at / Tile::kPartsOfN % Tile::kBlocks; }
  GS_DEVICE static constexpr int column_of(int at) { return at % Tile::kPartsOfN * kPartColumns; }

  // Only the additions stand between one part's end and the next one's start. All else is done while a part runs.
  GS_DEVICE void add_in_turns(StageReader& reader, int left, Sums& sums) {
    static_assert(!Turns::kAreTaken || !Tile::kWeightsOnA, "a stage is freed before its scales are used");
#pragma unroll 1
    while (left > 0) {
      reader.wait();
      reader.fence();
      StageOperands operands = reader.operands();
      start(operands, 0);
#pragma unroll 1
      while (true) {
        const int slot = operands.slot();
        bool goes_on = false;
#pragma unroll
        for (int at = 0; at < Tile::kStageParts; ++at) {
          const bool is_last = at + 1 == Tile::kStageParts;
          const Scales scales = read_scales(slot, at);
          if (is_last) {
            reader.advance();
            --left;
            goes_on = reader.is_full() && left > 0;
            reader.fence();
            operands = reader.operands();
          }
          wait();
          if (is_last) reader.release(slot);
          promote(scales, at, sums);
          if (!is_last) start(operands, at + 1);
        }
        if (!goes_on) break;
        start(operands, 0);
      }
    }
  }

  GS_DEVICE Scales read_scales(int slot, int at) const {
    const int chunk = consumer_.slice * Tile::kSliceChunks + chunk_of(at);
    return Scales(shared_at<float>(scale_stage(args_, slot)) + chunk * Tile::kChunkScales, consumer_, block_of(at));
  }

  GS_DEVICE void start(const StageOperands& operands, int at) {
    const int chunk = chunk_of(at);
    const int block = block_of(at);
    Turns(consumer_).take();
    ptx::pin(part_);
    ptx::mma_fence();
    ptx::mma<Tile::kType, 0>(part_, operands.a(chunk, block, 0), operands.b(chunk, 0, column_of(at)));
#pragma unroll
    for (int step = 1; step < kStepsPerChunk; ++step) {
      ptx::mma<Tile::kType>(part_, operands.a(chunk, block, step), operands.b(chunk, step, column_of(at)));
    }
    ptx::mma_commit();
    Turns(consumer_).pass();
  }

  GS_DEVICE void wait() {
    ptx::mma_wait<0>();
    ptx::pin(part_);
  }

  GS_DEVICE void promote(const Scales& scales, int at, Sums& sums) const {
    auto& block = sums[block_of(at)];
    const int first = column_of(at) / 2;
#pragma unroll
    for (int i = 0; i < kPartColumns / 2; ++i) block[first + i] = fmaf(part_[i], scales[first + i], block[first + i]);
  }

  const TensorCoreArgs& args_;
  const Consumer& consumer_;
  float part_[kPartColumns / 2] = {};
};

}  // namespace gs
