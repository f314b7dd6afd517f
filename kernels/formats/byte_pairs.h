// Two neighbouring 8-bit weights as a pair of 16-bit floats, exactly. The bytes are the low half of their word.
#pragma once

#include "kernels/formats/half_pair.h"

namespace gs {

GS_PORTABLE uint32_t widen_int8_pair(Format type, uint32_t bytes) {
  // In the mantissa of a float whose last place is 1. BF16 has room for seven bits, and the sign's is subtracted.
  const uint32_t biased = permute_bytes(bytes, type == Format::kFp16 ? 0x64 : 0x43, 0x4140);
  if (type == Format::kFp16) return subtract_pairs(type, biased ^ 0x00800080, 0x64806480);
  return subtract_pairs(type, biased & 0xFF7FFF7F, biased & 0xFF80FF80);
}

// For GPUs that cannot convert FP8. Under the wider exponent a number is too small by a power of two, and NaN reads as
// 480. Only that overflows the probe, whose infinity times 0 is NaN again.
GS_PORTABLE uint32_t shift_e4m3_pair(Format type, uint32_t bytes) {
  const bool is_fp16 = type == Format::kFp16;
  const uint32_t high_bytes = permute_bytes(bytes, 0, 0x1404);
  const uint32_t shifted = select_bits(0x80008000, high_bytes, (high_bytes & 0x7F007F00) >> (is_fp16 ? 1 : 4));
  const uint32_t value = multiply_pairs(type, shifted, is_fp16 ? 0x5C005C00 : 0x7B807B80);  // 2^8, 2^120
  const uint32_t probe = multiply_pairs(type, value, is_fp16 ? 0x58605860 : 0x7B0C7B0C);    // 140, 140 * 2^112
  return multiply_add_pairs(type, probe, 0, value);
}

GS_PORTABLE uint32_t widen_e4m3_pair(Format type, uint32_t bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
  if (type == Format::kFp16) return pair;
  return make_pair(type, pair_half(Format::kFp16, pair, 0), pair_half(Format::kFp16, pair, 1));
#else
  return shift_e4m3_pair(type, bytes);
#endif
}

}  // namespace gs
