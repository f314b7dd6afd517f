// Two BF16 or FP16 numbers in one word, the first in the low half. In kernels `type` is a constant.
#pragma once

#include "kernels/formats/scalar.h"

namespace gs {

GS_PORTABLE uint32_t rotate_right(uint32_t word, int bits) { return word >> bits | word << ((32 - bits) & 31); }
GS_PORTABLE uint32_t rotate_left(uint32_t word, int bits) { return rotate_right(word, (32 - bits) & 31); }

// (word & mask) | extra. The compiler splits this in two when both are constants.
GS_PORTABLE uint32_t mask_and_set(uint32_t word, uint32_t mask, uint32_t extra) {
#ifdef __CUDACC__
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(extra));
  return word;
#else
  return (word & mask) | extra;
#endif
}

// (a & mask) | (b & ~mask), likewise in one instruction.
GS_PORTABLE uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b) {
#ifdef __CUDACC__
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(a) : "r"(b), "r"(mask));
  return a;
#else
  return (a & mask) | (b & ~mask);
#endif
}

// Byte i of the result is the byte of (high, low) that nibble i of `selector` counts. Those nibbles are below 8.
GS_PORTABLE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
#ifdef __CUDACC__
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
#else
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= static_cast<uint32_t>(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
#endif
}

GS_PORTABLE float pair_half(Format type, uint32_t pair, int half) {
  return half_to_float(type, static_cast<uint16_t>(pair >> (16 * half)));
}

GS_PORTABLE uint32_t make_pair(Format type, float low, float high) {
#ifdef __CUDACC__
  uint32_t pair;
  if (type == Format::kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return float_to_half(type, low) | static_cast<uint32_t>(float_to_half(type, high)) << 16;
#endif
}

// One half in both places. Arithmetic instructions take this as an operand modifier, for free.
GS_PORTABLE uint32_t broadcast_half(uint32_t pair, int half) {
#ifdef __CUDACC__
  if (half == 0) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(pair));
  } else {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(pair));
  }
  return pair;
#else
  return (pair >> (16 * half) & 0xFFFF) * 0x10001;
#endif
}

// Subnormals are kept: the 4-bit decoders depend on it.
GS_PORTABLE uint32_t multiply_pairs(Format type, uint32_t a, uint32_t b) {
#ifdef __CUDACC__
  if (type == Format::kFp16) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
#if __CUDA_ARCH__ >= 900
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
#endif
  }
  return a;
#else
  return make_pair(type, pair_half(type, a, 0) * pair_half(type, b, 0), pair_half(type, a, 1) * pair_half(type, b, 1));
#endif
}

// a * b + c, rounded once. On the host, FP32 must hold that exactly.
GS_PORTABLE uint32_t multiply_add_pairs(Format type, uint32_t a, uint32_t b, uint32_t c) {
#ifdef __CUDACC__
  if (type == Format::kFp16) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
#else
  const auto half = [&](int i) { return pair_half(type, a, i) * pair_half(type, b, i) + pair_half(type, c, i); };
  return make_pair(type, half(0), half(1));
#endif
}

GS_PORTABLE uint32_t subtract_pairs(Format type, uint32_t a, uint32_t b) {
#ifdef __CUDACC__
  if (type == Format::kFp16) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
#if __CUDA_ARCH__ >= 900
    asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(0xBF80BF80));
#endif
  }
  return a;
#else
  return make_pair(type, pair_half(type, a, 0) - pair_half(type, b, 0), pair_half(type, a, 1) - pair_half(type, b, 1));
#endif
}

}  // namespace gs
