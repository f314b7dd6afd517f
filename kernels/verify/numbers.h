// Number formats as verification sees them: worked out from their definitions, in FP64. Nothing under verify/ may
// include formats/, so that a mistake there cannot hide in the reference too.
#pragma once

#include "kernels/args/formats.h"

#ifndef __CUDACC__
#include <bit>
#include <cmath>
#endif

namespace gs::verify {

enum class Number : int32_t { kFp32, kBf16, kFp16, kE4m3, kE2m1, kE8m0, kUint4, kUint8, kInt8 };

GS_PORTABLE constexpr int width_of(Number number) {
  if (number == Number::kFp32) return 32;
  if (number == Number::kBf16 || number == Number::kFp16) return 16;
  return number == Number::kE2m1 || number == Number::kUint4 ? 4 : 8;
}

// Of a format's values, as opposed to its scales.
GS_PORTABLE constexpr Number number_of(Format format) {
  switch (format) {
    case Format::kBf16: return Number::kBf16;
    case Format::kFp16: return Number::kFp16;
    case Format::kFp32: return Number::kFp32;
    case Format::kNvfp4:
    case Format::kMxfp4: return Number::kE2m1;
    case Format::kInt4: return Number::kUint4;
    case Format::kInt8:
    case Format::kInt8Group: return Number::kInt8;
    default: return Number::kE4m3;
  }
}

GS_PORTABLE double double_with_bits(uint64_t bits) {
#ifdef __CUDACC__
  return __longlong_as_double(static_cast<int64_t>(bits));
#else
  return std::bit_cast<double>(bits);
#endif
}

// Of a normal, positive number.
GS_PORTABLE int exponent_of(double value) {
#ifdef __CUDACC__
  return (__double2hiint(value) >> 20) - 1023;
#else
  return static_cast<int>(std::bit_cast<uint64_t>(value) >> 52) - 1023;
#endif
}

GS_PORTABLE double two_to(int exponent) { return double_with_bits(static_cast<uint64_t>(exponent + 1023) << 52); }
GS_PORTABLE double infinite() { return two_to(1024); }
GS_PORTABLE double undefined() { return double_with_bits(0x7FF8000000000000); }

// A sign, an exponent and a fraction, with subnormals.
struct FloatRules {
  int fraction_bits;
  int lowest_exponent;  // of a normal number
  uint32_t largest;     // the last finite code
  bool has_infinity;    // the code after it; without one, narrowing saturates
};

GS_PORTABLE constexpr FloatRules rules_of(Number number) {
  switch (number) {
    case Number::kBf16: return {7, -126, 0x7F7F, true};
    case Number::kFp16: return {10, -14, 0x7BFF, true};
    case Number::kE4m3: return {3, -6, 0x7E, false};
    case Number::kE2m1: return {1, 0, 7, false};
    default: return {23, -126, 0x7F7FFFFF, true};
  }
}

GS_PORTABLE double decode(Number number, uint32_t code) {
  if (number == Number::kInt8) return code < 128 ? code : code - 256.0;
  if (number >= Number::kUint4) return code;
  if (number == Number::kE8m0) return code == 255 ? undefined() : two_to(static_cast<int>(code) - 127);
  const FloatRules rules = rules_of(number);
  const uint32_t sign = 1U << (width_of(number) - 1);
  const uint32_t rest = code & (sign - 1);
  const uint32_t field = rest >> rules.fraction_bits;
  const uint32_t octave = field > 0 ? field - 1 : 0;
  const uint32_t steps = rest - (octave << rules.fraction_bits);
  double magnitude = steps * two_to(static_cast<int>(octave) + rules.lowest_exponent - rules.fraction_bits);
  if (rest > rules.largest) magnitude = rules.has_infinity && rest == rules.largest + 1 ? infinite() : undefined();
  return (code & sign) != 0 ? -magnitude : magnitude;
}

// To nearest, ties to even. E8M0 rounds down, INT8 saturates, and the other integers must be in range.
GS_PORTABLE uint32_t encode(Number number, double value) {
  if (number == Number::kInt8) return static_cast<uint32_t>(rint(fmin(fmax(value, -128.0), 127.0)) + 256) % 256;
  if (number >= Number::kUint4) return static_cast<uint32_t>(value);
  if (number == Number::kE8m0) return static_cast<uint32_t>(exponent_of(value) + 127);
  const FloatRules rules = rules_of(number);
  const uint32_t sign = 1U << (width_of(number) - 1);
  if (!(fabs(value) >= 0)) return sign - 1;
  const double magnitude = fabs(value) < 0x1p128 ? fabs(value) : 0x1p128;
  const int exponent = exponent_of(magnitude) > rules.lowest_exponent ? exponent_of(magnitude) : rules.lowest_exponent;
  const double steps = (magnitude * two_to(rules.fraction_bits - exponent) + 0x1p52) - 0x1p52;  // rounds to a whole
  const uint32_t octave = exponent - rules.lowest_exponent;
  const uint32_t rest = (octave << rules.fraction_bits) + static_cast<uint32_t>(steps);
  const uint32_t ceiling = rules.largest + (rules.has_infinity ? 1 : 0);
  return (value < 0 ? sign : 0) | (rest < ceiling ? rest : ceiling);
}

GS_PORTABLE double narrowed(Number number, double value) { return decode(number, encode(number, value)); }

// SplitMix64's finaliser: seeded data and digests are functions of an index, so any thread can make any part.
GS_PORTABLE constexpr uint64_t mix(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace gs::verify
