// One step of a warp's product, 32 bytes of K, in this cubin's type. Before sm_89 there is no FP8 MMA, and both
// operands are widened, exactly, to FP16.
#pragma once

#include "kernels/gemm/tile/tile.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

// For an instruction that takes a step's registers as they were loaded.
struct PlainOperands {
  static constexpr float kFactor = 1;

  template <int kWords>
  struct Operand {
    uint32_t words[kWords];

    GS_DEVICE void set(const uint32_t* loaded) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[i] = loaded[i];
    }
  };
};

struct HalfMma : PlainOperands {
  GS_DEVICE static void add(float* sums, const Operand<4>& a, const Operand<2>& b) {
    ptx::mma_sync<Tile::kType>(sums, a.words, b.words);
  }
};

#if __CUDA_ARCH__ >= 890

struct Fp8Mma : PlainOperands {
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

}  // namespace gs
