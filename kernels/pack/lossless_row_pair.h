// One row pair of one block of BF16 weights, on its way into formats/lossless.h.
#pragma once

#include "kernels/formats/lossless.h"

#ifndef __CUDACC__
#include <cstring>
#endif

namespace gs {

GS_PORTABLE int count_bits(uint64_t bits) {
#ifdef __CUDACC__
  return __popcll(bits);
#else
  return std::popcount(bits);
#endif
}

// In one access: both addresses are aligned as a Word is.
template <class Word>
GS_PORTABLE void copy_as(void* to, const void* from) {
#ifdef __CUDACC__
  *static_cast<Word*>(to) = *static_cast<const Word*>(from);
#else
  std::memcpy(to, from, sizeof(Word));
#endif
}

// Of bits that are not all zero.
GS_PORTABLE int lowest_bit(uint64_t bits) { return count_bits(~bits & (bits - 1)); }

// A row's 64 weights, and the power of two under which the most of them have a code.
class LosslessRow {
 public:
  // Weights past `count` are zeros.
  GS_PORTABLE void load(const uint16_t* weights, int count) {
    weights_ = weights;
    if (count == kPackedK && reinterpret_cast<uint64_t>(weights) % sizeof(StepWords) == 0) {
      GS_UNROLLED
      for (int at = 0; at < kPairs; at += 4) {
        StepWords words;
        copy_as<StepWords>(&words, weights + 2 * int64_t{at});
        for (int i = 0; i < 4; ++i) pairs_[at + i] = words.of_step[i];
      }
      return;
    }
    const auto weight = [&](int k) -> uint32_t { return k < count ? weights[k] : 0; };
    GS_UNROLLED
    for (int at = 0; at < kPairs; ++at) pairs_[at] = weight(2 * at) | weight(2 * at + 1) << 16;
  }

  // Codes reach 14 binades below the largest exponent that they hold. That is first the row's largest, and then each
  // smaller one, which makes exceptions of the outliers above it instead of all the weights below them.
  GS_PORTABLE void choose_power() {
    int top = 256;
    int fewest = kPackedK + 1;
    GS_ROLLED
    for (int above = 0; above < fewest && above <= Lossless::kPatches; ++above) {
      top = largest_exponent_below(top);
      is_finite_ = is_finite_ && top != 255;
      const int power = top < 15 ? 0 : top - 15;
      const uint64_t missed = exceptions_under(power);
      if (count_bits(missed) >= fewest) continue;
      fewest = count_bits(missed);
      power_ = power;
      exceptions_ = missed;
    }
  }

  GS_PORTABLE void add_exceptions(uint64_t more) { exceptions_ |= more; }

  GS_PORTABLE bool is_finite() const { return is_finite_; }
  GS_PORTABLE uint64_t exceptions() const { return exceptions_; }  // a bit for each k
  GS_PORTABLE uint32_t pair(int at) const { return pairs_[at]; }
  GS_PORTABLE int power() const { return power_; }

  // From memory, since indexing the registers would move them there.
  GS_PORTABLE uint32_t exception(int k) const { return weights_[k]; }

  // One BF16 cannot hold every power, so it takes two multiplications.
  GS_PORTABLE static uint32_t codes_of(uint32_t pair, int power) {
    return times_both(pair, factors_of(power, -1)) & Lossless::kCodeBits;
  }

 private:
  static constexpr int kPairs = kPackedK / 2;

  GS_PORTABLE static uint32_t factors_of(int power, int sign) {
    const int first = power < 126 ? power : 126;
    return Lossless::powers_of_two(sign * first, sign * (power - first));
  }

  GS_PORTABLE static uint32_t times_both(uint32_t pair, uint32_t powers) {
    return Lossless::times_power(Lossless::times_power(pair, powers, 0), powers, 1);
  }

  // Exponents below the limit wrap around to the largest numbers. If there are none, the result is one of the others.
  GS_PORTABLE int largest_exponent_below(int limit) const {
    const uint32_t start = static_cast<uint32_t>(limit) << 24;
    uint32_t largest = 0;
    GS_UNROLLED
    for (int at = 0; at < kPackedK; ++at) {
      const uint32_t wrapped = (pairs_[at / 2] << (at % 2 == 0 ? 17 : 1)) - start;
      largest = wrapped > largest ? wrapped : largest;
    }
    return static_cast<int>((largest + start) >> 24);
  }

  // By decoding each code again.
  GS_PORTABLE uint64_t exceptions_under(int power) const {
    uint32_t missed[2] = {};
    GS_UNROLLED
    for (int at = 0; at < kPairs; ++at) {
      const uint32_t wrong = times_both(codes_of(pairs_[at], power), factors_of(power, 1)) ^ pairs_[at];
      if ((wrong & 0xFFFF) != 0) missed[at / 16] |= 1U << (at % 16 * 2);
      if (wrong > 0xFFFF) missed[at / 16] |= 2U << (at % 16 * 2);
    }
    return missed[0] | uint64_t{missed[1]} << 32;
  }

  const uint16_t* weights_ = nullptr;
  uint32_t pairs_[kPairs];
  uint64_t exceptions_ = 0;
  int power_ = 0;
  bool is_finite_ = true;
};

// Each row pair writes its own threads' words and its own powers. The patches are the strip's, so those are bytes in
// the row words of others.
class LosslessRowPair {
 public:
  LosslessRow rows[2];

  GS_PORTABLE int exceptions() const { return count_bits(rows[0].exceptions()) + count_bits(rows[1].exceptions()); }

  // Its own patches are those from `first_patch` on, of `patches` in the strip.
  GS_PORTABLE void write_patched(uint8_t* block, int row_pair, int first_patch, int patches) const {
    write_codes(block, row_pair, rows[0].power(), rows[1].power());
    uint8_t* strip = strip_of(block, row_pair);
    if (row_pair % 8 >= patches) write_patch(strip, row_pair % 8, 0);
    GS_UNROLLED
    for (int row = 0; row < 2; ++row) {
      for (uint64_t left = rows[row].exceptions(); left != 0; left &= left - 1) {
        write_patch(strip, first_patch++, recode_exception(block, row_pair, row, lowest_bit(left)));
      }
    }
  }

  GS_PORTABLE void write_spilled(uint8_t* block, int row_pair, uint8_t* slots, uint32_t slot) const {
    write_codes(block, row_pair, 0, 0);
    const int own = row_pair % 8;
    write_patch(strip_of(block, row_pair), own, own == 0 ? Lossless::kSpilled | slot >> 16 : (own == 1 ? slot : 0));
    GS_UNROLLED
    for (int lane = 0; lane < 4; ++lane) {
      StepWords high = {};
      GS_UNROLLED
      for (int i = 0; i < 4 * kPackedSteps; ++i) {
        high.of_step[i / 4] |= Lossless::spilled_bits(i % 4, pair_of(lane, i / 4, i % 4));
      }
      reinterpret_cast<StepWords*>(slots + int64_t{slot} * kSpillBytes)[4 * own + lane] = high;
    }
  }

 private:
  // `lane` counts the row pair's four threads.
  GS_PORTABLE uint32_t pair_of(int lane, int step, int index) const {
    return rows[index % 2].pair(8 * step + 4 * (index / 2) + lane);
  }

  GS_PORTABLE static StepWords& words_of(uint8_t* block, int plane, int thread) {
    return reinterpret_cast<StepWords*>(block + plane * int64_t{kPackedCodeBytes})[thread];
  }

  GS_PORTABLE static uint8_t* strip_of(uint8_t* block, int row_pair) {
    return block + (Lossless::kRowWordsOffset + row_pair / 8 * Lossless::kPatches * 4);
  }

  GS_PORTABLE static void write_patch(uint8_t* strip, int index, uint32_t patch) {
    strip[4 * index + 1] = static_cast<uint8_t>(patch);
    strip[4 * index + 3] = static_cast<uint8_t>(patch >> 8);
  }

  GS_PORTABLE void write_codes(uint8_t* block, int row_pair, int first_power, int second_power) const {
    const int powers[2] = {first_power, second_power};
    for (int row = 0; row < 2; ++row) {
      const int byte = powers[row] < 128 ? powers[row] : 128 + powers[row] - Lossless::kRaise;
      block[Lossless::kRowWordsOffset + 4 * row_pair + 2 * row] = static_cast<uint8_t>(byte);
    }
    GS_UNROLLED
    for (int lane = 0; lane < 4; ++lane) {
      uint32_t words[kPackedSteps][Lossless::kPlanes] = {};
      GS_UNROLLED
      for (int i = 0; i < 4 * kPackedSteps; ++i) {
        Lossless::encode(i % 4, LosslessRow::codes_of(pair_of(lane, i / 4, i % 4), powers[i % 2]), words[i / 4]);
      }
      for (int plane = 0; plane < Lossless::kPlanes; ++plane) {
        words_of(block, plane,
                 4 * row_pair + lane) = {{words[0][plane], words[1][plane], words[2][plane], words[3][plane]}};
      }
    }
  }

  // Replaces an exception's code with one that decodes to its sign, its mantissa and its exponent's low 3 bits.
  // Returns the patch for the rest.
  GS_PORTABLE uint32_t recode_exception(uint8_t* block, int row_pair, int row, int k) const {
    const uint32_t weight = rows[row].exception(k);
    const auto power = static_cast<uint32_t>(rows[row].power());
    const uint32_t exponent = weight >> 7 & 255;
    const uint32_t coded_exponent = (exponent - power - 1) % 8 + 1;
    const int thread = 4 * row_pair + k % 8 / 2;
    const int step = k / 16;
    const int index = k / 8 % 2 * 2 + row;
    uint32_t places[Lossless::kPlanes] = {};
    uint32_t bits[Lossless::kPlanes] = {};
    GS_UNROLLED
    for (int known = 0; known < 4; ++known) {  // a constant index keeps the two in registers
      if (known != index) continue;
      Lossless::encode(known, (Lossless::kCodeBits & 0xFFFF) << (k % 2 * 16), places);
      Lossless::encode(known, ((weight & 0x807F) | coded_exponent << 7) << (k % 2 * 16), bits);
    }
    for (int plane = 0; plane < Lossless::kPlanes; ++plane) {
      uint32_t& word = words_of(block, plane, thread).of_step[step];
      word = (word & ~places[plane]) | bits[plane];
    }
    return Lossless::make_patch(thread % 32, step, index, k % 2, ((coded_exponent + power) ^ exponent) >> 3);
  }
};

}  // namespace gs
