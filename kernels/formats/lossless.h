// BF16 in 12 bits, with nothing lost. Users store it, so a change needs a new kLosslessLayoutVersion beside this one.
//
// Blocks and threads are those of args/packed_layout.h. A weight's code is its sign, its mantissa and an exponent of
// 4 bits, in their places in a BF16. Times a power of two for its row in the block, that gives the weight. A block is:
//
//   3 planes of 2048 bytes  Thread t owns bytes 16t to 16t + 15 of each: a word a step. Plane i has pair i's codes
//                           under kCodeBits, and the bits that are left in the three words make up pair 3.
//   32 row words            One a row pair, with a half for each row: 7 bits of the power, the "raised" bit, which adds
//                           kRaise to it, and a byte of a patch.
//
// A weight that no code reaches is an exception: about 1 in 10,000 of trained weights, and every outlier. The 16 rows
// of a warp, a "strip", have 8 row words and so 8 patches, with those in use first. A patch holds an exception's place
// and the bits to flip in the top of its exponent, so it reaches any value.
//
// A strip with more exceptions is spilled: its powers are 0, and the other 4 bits of every exponent lie in a slot after
// the matrix's last block. Its first patch is then kSpilled with the top of the slot's number, and its second the rest.
#pragma once

#include "kernels/formats/half_pair.h"
#include "kernels/formats/packed_parts.h"

namespace gs {

struct alignas(16) StepWords {
  uint32_t of_step[kPackedSteps];
};

// Where one matrix keeps its slots.
struct Spills {
  const uint8_t* matrix;
  int64_t offset;
  int64_t matrix_bytes;

  // Bytes that are no packed matrix may name any slot, and must not lead outside the buffer.
  GS_PORTABLE const uint8_t* slot(uint32_t index) const {
    const int64_t at = offset + int64_t{index} * kSpillBytes;
    return matrix + (at < matrix_bytes - kSpillBytes ? at : matrix_bytes - kSpillBytes);
  }
};

struct Lossless {
  static constexpr uint32_t kCodeBits = 0x87FF87FF;
  static constexpr uint32_t kPowerBits = 0x007F007F;
  static constexpr uint32_t kRaisedBits = 0x00800080;
  static constexpr uint32_t kSpilled = 0x8000;
  static constexpr int kRaise = 112;
  static constexpr int kPatches = 8;
  static constexpr int kPlanes = 3;
  static constexpr int kRowWordsOffset = kPlanes * kPackedCodeBytes;

  // A pair of BF16 numbers, 2^first and 2^second.
  GS_PORTABLE static constexpr uint32_t powers_of_two(int first, int second) {
    return static_cast<uint32_t>(first + 127) << 7 | static_cast<uint32_t>(second + 127) << 23;
  }

  // Both halves of `pair` times one half of `powers`. Where that is inexact, the host and the device may round apart.
  GS_PORTABLE static uint32_t times_power(uint32_t pair, uint32_t powers, int half) {
#ifdef __CUDACC__
    return multiply_pairs(Format::kBf16, pair, broadcast_half(powers, half));
#else
    const int power = static_cast<int>(powers >> (7 + 16 * half) & 255) - 127;
    return power == 0 ? pair : shift_exponent(pair & 0xFFFF, power) | shift_exponent(pair >> 16, power) << 16;
#endif
  }

  // Adds pair `index` to one step's word of each plane.
  GS_PORTABLE static void encode(int index, uint32_t codes, uint32_t (&words)[kPlanes]) {
    if (index < kPlanes) {
      words[index] |= codes;
      return;
    }
    words[0] |= (codes & 0x07800780) << 4;
    words[1] |= (codes & 0x00780078) << 8;
    words[2] |= rotate_left(codes & 0x80078007, 12);
  }

  // The four pairs of a step, but for what `restore` does.
  GS_PORTABLE static void decode(const uint32_t (&words)[kPlanes], uint32_t row_word, uint32_t (&pairs)[4]) {
    const uint32_t powers = (row_word & kPowerBits) * 128 + powers_of_two(0, 0);
    const uint32_t middle = select_bits(0x07800780, words[0] >> 4, words[1] >> 8);
    const uint32_t codes[4] = {words[0], words[1], words[2],
                               select_bits(0x07F807F8, middle, rotate_right(words[2], 12))};
    for (int i = 0; i < 4; ++i) pairs[i] = times_power(codes[i] & kCodeBits, powers, i % 2);
  }

  GS_PORTABLE static bool has_patch(uint32_t row_word) { return (row_word & 0xFF00FF00) != 0; }

  // Unless this holds for one of a strip's row words, its patches are all that `restore` applies.
  GS_PORTABLE static bool is_raised_or_spilled(uint32_t row_word) {
    return (row_word & (kRaisedBits | kSpilled << 16)) != 0;
  }

  // Unless this holds for one of a strip's row words, `restore` has nothing to do for these steps.
  template <int kSteps>
  GS_PORTABLE static bool needs_restoring(uint32_t row_word, int first_step) {
    constexpr uint32_t kStepBits = uint32_t{kPackedSteps - kSteps} << 24;
    return is_raised_or_spilled(row_word) ||
           (has_patch(row_word) && (row_word & kStepBits) == static_cast<uint32_t>(first_step) << 24);
  }

  template <int kSteps>
  GS_PORTABLE static void apply_patch(uint32_t patch, uint32_t lane, int first_step, uint32_t (&pairs)[kSteps][4]) {
    const uint32_t place = (patch >> 6) - 4 * (kPackedSteps * lane + first_step);
    const uint32_t chosen = place < 4 * kSteps ? 1U << place : 0;
    const uint32_t bits = (patch & 31) << (10 + (patch >> 1 & 16));
    for (int i = 0; i < 4 * kSteps; ++i) flip_if(chosen & 1U << i, bits, pairs[i / 4][i % 4]);
  }

  // Completes the decoded pairs of a thread's steps from `first_step` on.
  template <int kSteps>
  GS_PORTABLE static void restore(const uint8_t* block, uint32_t thread, uint32_t row_word, int first_step,
                                  const Spills& spills, uint32_t (&pairs)[kSteps][4]) {
    const uint32_t* strip = row_words(block) + (thread / 4 & ~(kPatches - 1U));
    const uint32_t lane = thread % 32;
    uint32_t patch = patch_in(strip[0]);
    if ((patch & kSpilled) != 0) {
      const uint8_t* slot = spills.slot((patch ^ kSpilled) << 16 | patch_in(strip[1]));
      const uint32_t* high = reinterpret_cast<const StepWords*>(slot)[lane].of_step + first_step;
      for (int i = 0; i < 4 * kSteps; ++i) pairs[i / 4][i % 4] |= rotate_left(high[i / 4], i % 4 * 4) & ~kCodeBits;
      return;
    }
    if ((row_word & kRaisedBits) != 0) {
      const uint32_t powers = (row_word & kRaisedBits) * kRaise + powers_of_two(0, 0);
      for (int i = 0; i < 4 * kSteps; ++i) pairs[i / 4][i % 4] = times_power(pairs[i / 4][i % 4], powers, i % 2);
    }
    GS_ROLLED
    for (int next = 1; patch != 0; ++next) {
      apply_patch(patch, lane, first_step, pairs);
      patch = next < kPatches ? patch_in(strip[next]) : 0;
    }
  }

  // Decodes and restores, for a thread that is not part of a warp's main loop.
  template <int kSteps>
  GS_PORTABLE static void read(const uint8_t* block, int thread, int first_step, const Spills& spills,
                               uint32_t (&pairs)[kSteps][4]) {
    const uint32_t row_word = row_words(block)[thread / 4];
    for (int i = 0; i < kSteps; ++i) {
      const auto word = [&](int index) { return plane(block, index)[thread].of_step[first_step + i]; };
      decode({word(0), word(1), word(2)}, row_word, pairs[i]);
    }
    restore(block, thread, row_word, first_step, spills, pairs);
  }

  GS_PORTABLE static float row_factor(const uint8_t* /*matrix*/, int64_t /*factors_offset*/, int64_t /*tile_row*/) {
    return 1;
  }

  // `flips` are for the exponent's top 5 bits.
  GS_PORTABLE static uint32_t make_patch(int lane, int step, int index, int half, uint32_t flips) {
    return static_cast<uint32_t>(((lane * kPackedSteps + step) * 4 + index) * 2 + half) << 5 | flips;
  }

  // A spilled pair's part of its step's word in the slot.
  GS_PORTABLE static uint32_t spilled_bits(int index, uint32_t pair) {
    return rotate_right(pair & ~kCodeBits, 4 * index);
  }

  GS_PORTABLE static const StepWords* plane(const uint8_t* block, int index) {
    return reinterpret_cast<const StepWords*>(block + index * int64_t{kPackedCodeBytes});
  }

  GS_PORTABLE static const uint32_t* row_words(const uint8_t* block) {
    return reinterpret_cast<const uint32_t*>(block + kRowWordsOffset);
  }

  GS_PORTABLE static uint32_t patch_in(uint32_t row_word) {
#ifdef __CUDACC__
    return __byte_perm(row_word, 0, 0x4431);
#else
    return (row_word >> 8 & 0xFF) | (row_word >> 16 & 0xFF00);
#endif
  }

 private:
  // Opaque, or the compiler would index the pairs, and so move them from registers to memory.
  GS_PORTABLE static void flip_if(uint32_t condition, uint32_t bits, uint32_t& pair) {
#ifdef __CUDACC__
    asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p xor.b32 %0, %0, %2; }" : "+r"(pair) : "r"(condition), "r"(bits));
#else
    pair ^= condition != 0 ? bits : 0;
#endif
  }

#ifndef __CUDACC__
  // In integers, since a host program may have set the processor to flush subnormals.
  static uint32_t shift_exponent(uint32_t bits, int power) {
    const uint32_t sign = bits & 0x8000;
    if (bits == sign) return bits;
    int exponent = static_cast<int>(bits >> 7 & 255);
    uint32_t mantissa = bits & 127;
    if (exponent == 0) {
      for (exponent = 1; mantissa < 128; --exponent) mantissa <<= 1;
    }
    exponent += power;
    if (exponent > 254) return sign | 0x7F80;
    if (exponent > 0) return sign | static_cast<uint32_t>(exponent) << 7 | (mantissa & 127);
    return exponent > -8 ? sign | (mantissa | 128) >> (1 - exponent) : sign;
  }
#endif
};

static_assert(Lossless::kRowWordsOffset + kPackedRows / 2 * 4 == kLosslessBlockBytes);

}  // namespace gs
