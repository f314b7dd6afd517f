// FP8: the tensor cores keep about 13 bits of a sum, so each 128 of K is summed apart and added in FP32, with its
// block scales if it has any. Another warpgroup multiplies meanwhile.
#pragma once

#include "kernels/gemm/sm90/ping_pong.h"
#include "kernels/gemm/sm90/stage_reader.h"
#include "kernels/gemm/tile/block_scales.h"

namespace gs {

// `Scales` is a class of tile/block_scales.h.
template <class Scales, int kColumns>
class MainloopFp8 {
 public:
  GS_DEVICE MainloopFp8(const Sm90Args& args, const Consumer& consumer) : args_(args), consumer_(consumer) {}

  GS_DEVICE void run(StageReader& reader, int stages, Accumulators& acc) {
    if constexpr (PingPongBarrier::kEnabled) {
      run_ping_pong(reader, stages, acc);
    } else {
      multiply_stages<false>(reader, stages, [&](const StageOperands& operands, const auto& overlap) {
#pragma unroll
        for (int at = 0; at < Sm90::kStageParts; ++at) {
          const Scales scales = read_scales(operands.slot(), at);
          start(operands, at);
          if (at + 1 == Sm90::kStageParts) overlap();
          wait();
          promote(scales, at, acc);
        }
      });
    }
  }

 private:
  static constexpr int kPartColumns = kColumns / Sm90::kPartsOfN;

  // A part is one chunk of K, for one block of side A and some columns of side B.
  GS_DEVICE static constexpr int chunk_of(int at) { return at / Sm90::kPartsOfN / Tile::kMBlocks; }
  GS_DEVICE static constexpr int block_of(int at) { return at / Sm90::kPartsOfN % Tile::kMBlocks; }
  GS_DEVICE static constexpr int column_of(int at) { return at % Sm90::kPartsOfN * kPartColumns; }

  // Only the additions stand between one part's end and the next one's start. All else is done while a part runs.
  GS_DEVICE void run_ping_pong(StageReader& reader, int left, Accumulators& acc) {
    static_assert(!PingPongBarrier::kEnabled || !Tile::kWeightsOnA, "a stage is freed before its scales are used");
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
        for (int at = 0; at < Sm90::kStageParts; ++at) {
          const bool is_last = at + 1 == Sm90::kStageParts;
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
          promote(scales, at, acc);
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
    PingPongBarrier(consumer_).wait();
    ptx::fence_operands(part_);
    ptx::wgmma_fence();
    ptx::wgmma<Tile::kType, 0>(part_, operands.a(chunk, block, 0), operands.b(chunk, 0, column_of(at)));
#pragma unroll
    for (int step = 1; step < kChunkSteps; ++step) {
      ptx::wgmma<Tile::kType>(part_, operands.a(chunk, block, step), operands.b(chunk, step, column_of(at)));
    }
    ptx::wgmma_commit();
    PingPongBarrier(consumer_).arrive();
  }

  GS_DEVICE void wait() {
    ptx::wgmma_wait<0>();
    ptx::fence_operands(part_);
  }

  GS_DEVICE void promote(const Scales& scales, int at, Accumulators& acc) const {
    auto& block = acc[block_of(at)];
    const int first = column_of(at) / 2;
#pragma unroll
    for (int i = 0; i < kPartColumns / 2; ++i)
      block[first + i] = promoted(scales, first + i, part_[i], block[first + i]);
  }

  const Sm90Args& args_;
  const Consumer& consumer_;
  float part_[kPartColumns / 2] = {};
};

}  // namespace gs
