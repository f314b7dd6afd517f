// Eight E2M1 codes in a word, placed so that shifts and masks leave each pair as two 16-bit floats: the sign in the
// sign bit, the magnitude across the two low exponent bits and the top mantissa bit. That is worth code * 2^-126 in
// BF16 and code * 2^-14 in FP16, with 0.5 as a subnormal; the scale that multiplies it makes up for most of that.
// Nine integer instructions decode a word of either type.
#pragma once

#include "kernels/formats/half_pair.h"

namespace gs {

constexpr uint32_t kBf16CodeBits = 0x81C081C0;
constexpr uint32_t kBf16StrayBits = 0x01000100;  // of the fourth pair: those that its rotation cannot place
constexpr uint32_t kFp16CodeBits = 0x8E008E00;
constexpr uint32_t kByteSigns = 0x80808080;

// The bits of a word that hold pair `index`.
GS_PORTABLE uint32_t encode_e2m1_pair(Format type, int index, uint32_t first, uint32_t second) {
  const uint32_t codes = first | second << 16;
  const uint32_t signs = codes << 12 & 0x80008000;
  const uint32_t magnitudes = codes & 0x00070007;
  if (type == Format::kFp16) {
    const uint32_t bits = (signs | magnitudes << 9) >> (index % 2 * 8);
    return index < 2 ? bits : (bits & kByteSigns) >> 7 | (bits & ~kByteSigns) << 3;
  }
  const uint32_t bits = signs | magnitudes << 6;
  if (index == 3) return rotate_left(bits & ~kBf16StrayBits, 4) | (bits & kBf16StrayBits) >> 4;
  return index == 2 ? bits >> 6 : rotate_left(bits, 6 * index);
}

GS_PORTABLE uint32_t decode_e2m1_pair(Format type, int index, uint32_t word) {
  if (type == Format::kFp16) {
    const uint32_t bytes = index < 2 ? word : (word << 7 & kByteSigns) | (word >> 3 & ~kByteSigns);
    return bytes << (index % 2 * 8) & kFp16CodeBits;
  }
  if (index == 3) {
    return mask_and_set(word << 4, kBf16StrayBits, rotate_right(word, 4) & (kBf16CodeBits ^ kBf16StrayBits));
  }
  return (index == 2 ? word << 6 : rotate_right(word, 6 * index)) & kBf16CodeBits;
}

// A word of scales holds a byte for each of two rows in each of two groups along K. The first group's sit where they
// belong in a pair of 16-bit floats, `shift` bits up; the second group's are rotated by a byte into the gaps.
GS_PORTABLE uint32_t encode_scale_byte(uint32_t byte, int shift, int row, int group) {
  return rotate_left(byte << (shift + 16 * row), 8 * group);
}

GS_PORTABLE uint32_t decode_scale_pair(uint32_t word, int shift, int group, uint32_t constant_bits) {
  return mask_and_set(rotate_right(word, 8 * group), 0x00FF00FFU << shift, constant_bits);
}

}  // namespace gs
