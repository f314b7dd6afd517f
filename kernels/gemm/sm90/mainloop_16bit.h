// BF16 and FP16: both operands straight from shared memory.
#pragma once

#include "kernels/gemm/sm90/stage_reader.h"

namespace gs {

template <int kColumns>
GS_DEVICE void mainloop_16bit(StageReader& reader, int stages, Accumulators& acc) {
  multiply_stages<true>(reader, stages, [&](const StageOperands& operands, const auto& overlap) {
    ptx::wgmma_fence();
#pragma unroll
    for (int at = 0; at < Tile::kSliceChunks * kStepsPerChunk; ++at) {
      const int chunk = at / kStepsPerChunk;
      const int step = at % kStepsPerChunk;
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) {
        ptx::wgmma<Tile::kType>(leading<kColumns>(acc[block]), operands.a(chunk, block, step), operands.b(chunk, step));
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    overlap();
  });
}

}  // namespace gs
