// BF16, FP16 and INT8: both operands straight from shared memory.
#pragma once

#include "kernels/gemm/sm90/stage_reader.h"

namespace gs {

template <int kColumns, class Sums>
GS_DEVICE void mainloop_direct(StageReader& reader, int stages, Sums& acc) {
  multiply_stages<true>(reader, stages, [&](const StageOperands& operands, const auto& overlap) {
    ptx::wgmma_fence();
#pragma unroll
    for (int at = 0; at < Tile::kSliceChunks * kChunkSteps; ++at) {
      const int chunk = at / kChunkSteps;
      const int step = at % kChunkSteps;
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

// An item's integer sums are exact, and are rounded once.
template <int kColumns>
GS_DEVICE void mainloop_int8(StageReader& reader, int stages, Accumulators& acc) {
  int32_t sums[Tile::kMBlocks][kColumns / 2] = {};
#pragma unroll
  for (auto& block : sums) ptx::fence_operands(block);
  mainloop_direct<kColumns>(reader, stages, sums);
#pragma unroll
  for (int block = 0; block < Tile::kMBlocks; ++block) {
    ptx::fence_operands(sums[block]);
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) acc[block][i] = static_cast<float>(sums[block][i]);
  }
}

}  // namespace gs
