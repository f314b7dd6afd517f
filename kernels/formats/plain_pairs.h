// Plain 4-bit codes, low nibble first, as pairs of 16-bit floats. Pair i of a word is its byte i.
#pragma once

#include "kernels/formats/e2m1_word.h"
#include "kernels/formats/int4.h"

namespace gs {

// The pair's codes are the low nibbles of the two halves. The other bits are arbitrary.
GS_PORTABLE uint32_t spread_codes(uint32_t word, int pair) {
#ifdef __CUDACC__
  return __byte_perm(word, word >> 4, 0x0400 + 0x0101 * pair);
#else
  return (word >> 8 * pair & 0xFF) | (word >> (8 * pair + 4) & 0xFF) << 16;
#endif
}

// Worth code * 2^-126 in BF16 and code * 2^-14 in FP16.
GS_PORTABLE uint32_t tiny_e2m1_pair(Format type, uint32_t word, int pair) {
  const uint32_t codes = spread_codes(word, pair);
  if (type == Format::kFp16) return (codes << 12 & 0x80008000) | (codes << 9 & 0x0E000E00);
  return (codes & 0x000F000F) * 0x1040 & kBf16CodeBits;  // both shifts in one multiply
}

// As in the packed layout, the products are exact and lack this factor.
constexpr float kNvfp4PairFactor = 128;

GS_PORTABLE uint32_t nvfp4_scale_pair(Format type, float scale) {
  const float raised = scale * (type == Format::kFp16 ? 0x1p7F : 0x1p119F);
  return make_pair(type, raised, raised);
}

GS_PORTABLE uint32_t nvfp4_pair(Format type, uint32_t word, int pair, uint32_t scale_pair) {
  return multiply_pairs(type, tiny_e2m1_pair(type, word, pair), scale_pair);
}

// Only BF16 has the range of MXFP4's scales.
GS_PORTABLE uint32_t mxfp4_scale_pair(uint32_t byte) {
  return (byte << 7 | (byte == 0 || byte == 255 ? 0x40 : 0)) * 0x10001;  // the least is subnormal, and the last NaN
}

GS_PORTABLE uint32_t mxfp4_pair(uint32_t word, int pair, uint32_t scale_pair) {
  constexpr uint32_t kTwoToThe126 = 0x7E807E80;
  const uint32_t codes = multiply_pairs(Format::kBf16, tiny_e2m1_pair(Format::kBf16, word, pair), kTwoToThe126);
  return multiply_pairs(Format::kBf16, codes, scale_pair);
}

GS_PORTABLE uint32_t int4_zero_pair(Format type, uint32_t zero) { return Int4::unit_place(type) | zero * 0x10001; }

GS_PORTABLE uint32_t int4_pair(Format type, uint32_t word, int pair, uint32_t zero_pair, uint32_t scale_pair) {
  const uint32_t codes = mask_and_set(spread_codes(word, pair), 0x000F000F, Int4::unit_place(type));
  return multiply_pairs(type, subtract_pairs(type, codes, zero_pair), scale_pair);
}

}  // namespace gs
