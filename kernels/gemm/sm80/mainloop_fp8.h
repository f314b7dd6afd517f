// One stage of FP8. Each chunk, 128 of K, is accumulated apart and then promoted to FP32 with its block scales, for 8
// tokens at a time. Before sm_89 there is no FP8 MMA, and both operands are widened, exactly, to FP16.
#pragma once

#include "kernels/gemm/sm80/fragments.h"
#include "kernels/gemm/tile/block_scales.h"

namespace gs {

#if __CUDA_ARCH__ >= 890

struct Fp8Mma {
  static constexpr float kFactor = 1;

  // One step's registers.
  template <int kWords>
  struct Operand {
    uint32_t words[kWords];

    GS_DEVICE void set(const uint32_t* loaded) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[i] = loaded[i];
    }
  };

  GS_DEVICE static void add(float* sums, const Operand<4>& a, const Operand<2>& b) {
    ptx::mma_sync_e4m3(sums, a.words, b.words);
  }
};

#else

struct Fp8Mma {
  static constexpr float kFactor = 0x1p16F;  // that a product of two widened numbers lacks

  // The high byte of each half, moved under FP16's top exponent bit, which leaves it 2^8 too small. Only NaN's
  // magnitude carries into that bit.
  GS_DEVICE static uint32_t widen_high_bytes(uint32_t word) {
    const uint32_t magnitudes = word >> 1 & 0x3F803F80;
    return (word & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
  }

  // One step as two of FP16. Both operands put a word's odd bytes before its even ones, so K still pairs up.
  template <int kWords>
  struct Operand {
    uint32_t halves[2][kWords];

    GS_DEVICE void set(const uint32_t* loaded) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        constexpr int kEach = kWords / 2;
        halves[i / kEach][i % kEach] = widen_high_bytes(loaded[i]);
        halves[i / kEach][i % kEach + kEach] = widen_high_bytes(loaded[i] << 8);
      }
    }
  };

  GS_DEVICE static void add(float* sums, const Operand<4>& a, const Operand<2>& b) {
#pragma unroll
    for (int half = 0; half < 2; ++half) ptx::mma_sync<Format::kFp16>(sums, a.halves[half], b.halves[half]);
  }
};

#endif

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
          sum = fmaf(parts[block][i] * Fp8Mma::kFactor, scales[4 * group + i], sum);
        }
      }
    }
  }
}

}  // namespace gs
