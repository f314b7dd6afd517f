// Conversions of single numbers, on the host and the device. Narrowing rounds to nearest, ties to even.
#pragma once

#include "kernels/args/formats.h"

#ifndef __CUDACC__
#include <bit>
#include <cmath>
#endif

namespace gs {

GS_PORTABLE float float_from_bits(uint32_t bits) {
#ifdef __CUDACC__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

GS_PORTABLE uint32_t bits_from_float(float value) {
#ifdef __CUDACC__
  return __float_as_uint(value);
#else
  return std::bit_cast<uint32_t>(value);
#endif
}

GS_PORTABLE float not_a_number() { return float_from_bits(0x7FC00000); }

// 2^exponent, from 2^-149 to 2^127.
GS_PORTABLE float power_of_two(int exponent) {
  return float_from_bits(exponent >= -126 ? static_cast<uint32_t>(exponent + 127) << 23 : 1U << (exponent + 149));
}

// The magnitude bits of a narrower binary format with subnormals. `magnitude` is finite and within its range.
GS_PORTABLE uint32_t narrow_magnitude(float magnitude, int mantissa_bits, int bias) {
  const int dropped = 23 - mantissa_bits;
  if (magnitude < power_of_two(1 - bias)) {
    // Adding a number whose last place is the subnormal step makes the adder do the rounding.
    const float anchor = power_of_two(1 - bias + dropped);
    return bits_from_float(magnitude + anchor) - bits_from_float(anchor);
  }
  const uint32_t bits = bits_from_float(magnitude) - (static_cast<uint32_t>(127 - bias) << 23);
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

GS_PORTABLE float widen_magnitude(uint32_t bits, int mantissa_bits, int bias) {
  if (bits >> mantissa_bits == 0) return static_cast<float>(bits) * power_of_two(1 - bias - mantissa_bits);
  return float_from_bits((bits << (23 - mantissa_bits)) + (static_cast<uint32_t>(127 - bias) << 23));
}

GS_PORTABLE float with_sign(float magnitude, uint32_t sign) {
  return float_from_bits(bits_from_float(magnitude) | sign << 31);
}

GS_PORTABLE float bf16_to_float(uint16_t bits) { return float_from_bits(static_cast<uint32_t>(bits) << 16); }

GS_PORTABLE uint16_t float_to_bf16(float value) {
#ifdef __CUDACC__
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t bits = bits_from_float(value);
  return std::isnan(value) ? 0x7FFF : static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
#endif
}

GS_PORTABLE float fp16_to_float(uint16_t bits) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t magnitude = bits & 0x7FFFU;
  const bool is_finite = magnitude < 0x7C00;
  return with_sign(is_finite ? widen_magnitude(magnitude, 10, 15) : float_from_bits(0x7F800000 | magnitude << 13),
                   bits >> 15);
#endif
}

GS_PORTABLE uint16_t float_to_fp16(float value) {
#ifdef __CUDACC__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  if (std::isnan(value)) return 0x7FFF;
  const uint32_t magnitude = narrow_magnitude(fminf(fabsf(value), 65536), 10, 15);  // 65536 encodes as infinity
  return static_cast<uint16_t>(bits_from_float(value) >> 31 << 15 | magnitude);
#endif
}

constexpr float kLargestE4m3 = 448;
constexpr float kLargestE2m1 = 6;

GS_PORTABLE float e4m3_to_float(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7FU;
  return magnitude == 0x7F ? not_a_number() : with_sign(widen_magnitude(magnitude, 3, 7), bits >> 7);
}

// Saturates at 448.
GS_PORTABLE uint8_t float_to_e4m3(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return static_cast<uint8_t>(pair);
#else
  if (!(fabsf(value) >= 0)) return 0x7F;
  const uint32_t magnitude = narrow_magnitude(fminf(fabsf(value), kLargestE4m3), 3, 7);
  return static_cast<uint8_t>(bits_from_float(value) >> 31 << 7 | magnitude);
#endif
}

GS_PORTABLE float e2m1_to_float(uint32_t code) { return with_sign(widen_magnitude(code & 7, 1, 1), code >> 3 & 1); }

// Saturates at 6, as does NaN.
GS_PORTABLE uint32_t float_to_e2m1(float value) {
  return bits_from_float(value) >> 31 << 3 | narrow_magnitude(fminf(fabsf(value), kLargestE2m1), 1, 1);
}

GS_PORTABLE float e8m0_to_float(uint8_t bits) { return bits == 255 ? not_a_number() : power_of_two(bits - 127); }

constexpr float kLargestInt8 = 127;

// Saturates. NaN becomes 0.
GS_PORTABLE uint8_t float_to_int8(float value) {
#ifdef __CUDACC__
  int32_t code;
  asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(code) : "f"(value));
  return static_cast<uint8_t>(code);
#else
  return std::isnan(value) ? 0 : static_cast<uint8_t>(std::lrint(fminf(fmaxf(value, -128), kLargestInt8)));
#endif
}

// `type` is BF16 or FP16.
GS_PORTABLE float half_to_float(Format type, uint16_t bits) {
  return type == Format::kFp16 ? fp16_to_float(bits) : bf16_to_float(bits);
}
GS_PORTABLE uint16_t float_to_half(Format type, float value) {
  return type == Format::kFp16 ? float_to_fp16(value) : float_to_bf16(value);
}

// `format` is BF16, FP16, FP32 or one of FP8's.
GS_PORTABLE float load_as_float(const void* array, Format format, int64_t index) {
  if (is_16_bit(format)) return half_to_float(format, static_cast<const uint16_t*>(array)[index]);
  if (format == Format::kFp32) return static_cast<const float*>(array)[index];
  return e4m3_to_float(static_cast<const uint8_t*>(array)[index]);
}

GS_PORTABLE void store_from_float(void* array, Format format, int64_t index, float value) {
  if (is_16_bit(format)) {
    static_cast<uint16_t*>(array)[index] = float_to_half(format, value);
  } else if (format == Format::kFp32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<uint8_t*>(array)[index] = float_to_e4m3(value);
  }
}

}  // namespace gs
