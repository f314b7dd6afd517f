// Words of narrow numbers as FP32, in fewer instructions than one number at a time.
#pragma once

#include "kernels/formats/half_pair.h"

namespace gs {

// `type` need not be a constant: one branch serves all the words.
template <int kCount>
GS_DEVICE void widen_halves(Format type, const uint32_t (&pairs)[kCount], float* values) {
  if (type == Format::kFp16) {
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) values[i] = pair_half(Format::kFp16, pairs[i / 2], i % 2);
  } else {
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) values[i] = pair_half(Format::kBf16, pairs[i / 2], i % 2);
  }
}

// The two low bytes of `bytes` as a pair of FP16.
GS_DEVICE uint32_t fp16_pair_from_e4m3(uint32_t bytes) {
#if __CUDA_ARCH__ >= 890
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
  return pair;
#else
  // Moved under FP16's top exponent bit, the number is 2^8 too small. Only NaN's magnitude carries into that bit.
  const uint32_t spread = __byte_perm(bytes, 0, 0x1404);
  const uint32_t magnitudes = spread >> 1 & 0x3F803F80;
  const uint32_t pair = (spread & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
  return multiply_pairs(Format::kFp16, pair, 0x5C005C00);
#endif
}

GS_DEVICE float widen_e4m3_byte(uint32_t byte) { return pair_half(Format::kFp16, fp16_pair_from_e4m3(byte), 0); }

template <int kCount>
GS_DEVICE void widen_e4m3(const uint32_t (&words)[kCount], float* values) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) {
    values[i] = pair_half(Format::kFp16, fp16_pair_from_e4m3(words[i / 4] >> (i & 2) * 8), i % 2);
  }
}

// Eight codes, low nibble first. Each becomes the top byte of an FP16, and so lacks this factor.
constexpr float kWidenedE2m1Factor = 0x1p14F;
GS_DEVICE void widen_e2m1(uint32_t word, float* values) {
#pragma unroll
  for (int odd = 0; odd < 2; ++odd) {
    const uint32_t high_nibbles = odd != 0 ? word : word << 4;
    const uint32_t bytes = (high_nibbles & 0x80808080) | (high_nibbles >> 3 & 0x0E0E0E0E);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[2 * i + odd] = pair_half(Format::kFp16, __byte_perm(bytes, 0, i < 2 ? 0x1404 : 0x3424), i % 2);
    }
  }
}

// Eight codes, low nibble first, less their zero point. A code is set into the mantissa of 2^23.
GS_DEVICE void widen_int4(uint32_t word, uint32_t zero, float* values) {
  constexpr uint32_t kUnitPlace = 0x4B000000;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    values[i] = float_from_bits(mask_and_set(word >> 4 * i, 15, kUnitPlace)) - float_from_bits(kUnitPlace | zero);
  }
}

}  // namespace gs
