// Sums of products of NVFP4 numbers. Doubled, E2M1's values are the integers 0, 1, 2, 3, 4, 6, 8 and 12, so byte
// lookups and dp4a give a block's sum exactly. So is its product with the two scales; only the FP32 total rounds.
#pragma once

#include "kernels/formats/widen.h"
#include "kernels/gemv/fp4/shape.h"
#include "kernels/primitives/global_memory.h"

namespace gs {

constexpr float kDoubledProductFactor = 0.25F;

struct Fp4Fragment {
  Words<2 * kFp4Blocks> codes;
  uint32_t scales;

  GS_DEVICE float scale(int block) const { return pair_half(Format::kFp16, fp16_pair_from_e4m3(scales), block); }
};

// What a thread loads at a time.
struct Fp4Step {
  Fp4Fragment weights[kFp4Rows];
  Fp4Fragment x;
};

// Four codes, doubled, as a byte each in one of two words. The other word has a zero there.
struct SplitCodes {
  uint32_t positive;
  uint32_t negative;  // magnitudes
};

// To prmt a code's sign bit means "spread the top bit of the byte looked up", which here gives zero.
GS_DEVICE uint32_t doubled_if_positive(uint32_t codes) {
  // threadIdx.y is 0. Were both halves of the table constants, one would be copied to a register for every lookup.
  const uint32_t low_half = 0x03020100 + threadIdx.y;
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low_half), "r"(0x0C080604), "r"(codes));
  return bytes;
}

template <int kWords>
GS_DEVICE SplitCodes split_codes(const Words<kWords>& words, int quad) {
  const uint32_t word = words.at[quad / 2];
  uint32_t negated;  // in assembly, so that both halves of the word share it
  asm("xor.b32 %0, %1, 0x88888888;" : "=r"(negated) : "r"(word));
  const int shift = quad % 2 * 16;
  return {doubled_if_positive(word >> shift), doubled_if_positive(negated >> shift)};
}

// The offset keeps a byte from borrowing from the next.
GS_DEVICE int signed_bytes(uint32_t plus, uint32_t minus) {
  return static_cast<int>((0x80808080 + plus - minus) ^ 0x80808080);
}

GS_DEVICE void add_doubled_products(const Fp4Step& step, float (&sums)[kFp4Rows]) {
#pragma unroll
  for (int block = 0; block < kFp4Blocks; ++block) {
    int dots[kFp4Rows] = {};
#pragma unroll
    for (int quad = 4 * block; quad < 4 * block + 4; ++quad) {
      const SplitCodes x = split_codes(step.x.codes, quad);
      const int plus_x = signed_bytes(x.positive, x.negative);
      const int minus_x = signed_bytes(x.negative, x.positive);
#pragma unroll
      for (int slot = 0; slot < kFp4Rows; ++slot) {
        const SplitCodes w = split_codes(step.weights[slot].codes, quad);
        dots[slot] = __dp4a(static_cast<int>(w.positive), plus_x, dots[slot]);
        dots[slot] = __dp4a(static_cast<int>(w.negative), minus_x, dots[slot]);
      }
    }
#pragma unroll
    for (int slot = 0; slot < kFp4Rows; ++slot) {
      const float scales = step.x.scale(block) * step.weights[slot].scale(block);
      sums[slot] = fmaf(static_cast<float>(dots[slot]), scales, sums[slot]);
    }
  }
}

}  // namespace gs
