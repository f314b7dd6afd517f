// One stage of FP8. Each chunk, 128 of K, is accumulated apart and then promoted to FP32 with its block scales, for 8
// tokens at a time.
#pragma once

#include "kernels/gemm/sm80/fragments.h"
#include "kernels/gemm/tile/block_scales.h"
#include "kernels/gemm/tile/warp_mma.h"

namespace gs {

// `Scales` is a class of tile/block_scales.h.
template <class Scales>
GS_DEVICE void multiply_stage_fp8(const Sm80Args& args, const Consumer& consumer, int slot, Accumulators& acc) {
  const StageFragments stage(args, consumer, slot);
#pragma unroll
  for (int chunk = 0; chunk < Tile::kSliceChunks; ++chunk) {
    const float* chunk_scales = shared_at<float>(scale_stage(args, slot)) + stage.in_stage(chunk) * Tile::kChunkScales;
    Fp8Mma::Operand<4> weights[Tile::kMBlocks][kChunkSteps];
#pragma unroll
    for (int at = 0; at < Tile::kMBlocks * kChunkSteps; ++at) {
      uint32_t loaded[4];
      stage.load_weights(chunk, at / kChunkSteps, at % kChunkSteps, loaded);
      weights[at / kChunkSteps][at % kChunkSteps].set(loaded);
    }
#pragma unroll
    for (int group = 0; group < kTokenGroups; ++group) {
      uint32_t loaded[2][4];
      for (int half = 0; half < 2; ++half) stage.load_tokens(chunk, group, half, loaded[half]);
      float parts[Tile::kMBlocks][4] = {};
#pragma unroll
      for (int step = 0; step < kChunkSteps; ++step) {
        Fp8Mma::Operand<2> tokens;
        tokens.set(loaded[step / 2] + step % 2 * 2);
#pragma unroll
        for (int block = 0; block < Tile::kMBlocks; ++block) Fp8Mma::add(parts[block], weights[block][step], tokens);
      }
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) {
        const Scales scales(chunk_scales, consumer, block);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& sum = acc[block][4 * group + i];
          sum = promoted(scales, 4 * group + i, parts[block][i] * Fp8Mma::kFactor, sum);
        }
      }
    }
  }
}

}  // namespace gs
