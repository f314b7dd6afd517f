// Packed 4-bit weights as words of four E4M3 numbers, exactly, for the FP8 tensor cores. A word of the packed layout
// holds a thread's part of 16 x 16 weights. It gives one word for each of the thread's two rows.
#pragma once

#include "kernels/formats/half_pair.h"

namespace gs {

struct RowWords {
  uint32_t of_row[2];
};

// E4M3's first 17 codes count in steps of 2^-9, so the sign and magnitude of a small integer are its code.
struct Int4AsE4m3 {
  static constexpr float kFactor = 0x1p9F;  // that the numbers lack

  // Lane t of four needs columns 4t to 4t + 3, which the layout gives to lanes 2 * (t % 2) and the next.
  GS_PORTABLE static RowWords decode(uint32_t first_lane, uint32_t second_lane, int t, const RowWords& zeros) {
    const uint32_t bytes = permute_bytes(first_lane, second_lane, 0x6420 + 0x1111 * (t / 2));
    return {{centred(bytes & 0x0F0F0F0F, zeros.of_row[0]), centred(bytes >> 4 & 0x0F0F0F0F, zeros.of_row[1])}};
  }

 private:
  GS_PORTABLE static uint32_t centred(uint32_t codes, uint32_t zeros) {
#ifdef __CUDACC__
    const uint32_t distances = __vabsdiffu4(codes, zeros);
#else
    uint32_t distances = 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const uint32_t code = codes >> shift & 0xFF;
      const uint32_t zero = zeros >> shift & 0xFF;
      distances |= (code > zero ? code - zero : zero - code) << shift;
    }
#endif
    return mask_and_set((zeros | 0x80808080) - codes, 0x80808080, distances);
  }
};

// A byte permute looks the magnitudes up in a table that has the block's scale in it. This reads the words that were
// packed for BF16, whose bits are too scattered to change lanes cheaply. So the activations' columns are reordered to
// match, within each 16: see interleave_columns.
struct Mxfp4AsE4m3 {
  static constexpr uint32_t kDeepest = 11;   // powers of two below the row's largest scale, that a table holds exactly
  static constexpr float kFactor = 0x1p-5F;  // from these numbers to those that the row's factor is for

  struct Table {
    uint32_t low;
    uint32_t high;

    GS_PORTABLE static Table at(uint32_t depth) {
      return {0x6C686000 - depth * 0x08080800, 0x7C787470 - depth * 0x08080808};
    }
  };

  // From a word of scales, a byte for each row and, within it, each half of the block.
  GS_PORTABLE static uint32_t depths_of(uint32_t scales) { return 0xFEFEFEFE - rotate_right(scales, 7); }
  GS_PORTABLE static uint32_t depth_in(uint32_t depths, int row, int half) {
    return permute_bytes(depths, 0, 0x4440 + 2 * row + half);
  }
  GS_PORTABLE static bool has_too_deep(uint32_t depths) {
    return ((depths | (depths + (0x7F - kDeepest) * 0x01010101)) & 0x80808080) != 0;
  }

  GS_PORTABLE static RowWords decode(uint32_t word, const Table& first, const Table& second) {
    const uint32_t lowered = word >> 2;
    const uint32_t nibbles = mask_and_set(word << 6, 0x04000400, mask_and_set(lowered, 0x03700370, word & 0x70077007));
    const uint32_t of_first = permute_bytes(first.low, first.high, permute_bytes(nibbles, 0, 0x20));
    const uint32_t of_second = permute_bytes(second.low, second.high, permute_bytes(nibbles, 0, 0x31));
    return {
        {mask_and_set(word, 0x80008000, mask_and_set(lowered, 0x00800080, of_first)),
         mask_and_set(rotate_right(word, 6), 0x80008000, mask_and_set(rotate_right(word, 12), 0x00800080, of_second))}};
  }
};

// Two of the four words that 16 FP8 activations become: word t has columns 8 + 2t, 2t, 9 + 2t and 1 + 2t. `low` has
// four of the first eight columns, and `high` those eight further on.
GS_PORTABLE void interleave_columns(uint32_t low, uint32_t high, uint32_t* two_words) {
  two_words[0] = permute_bytes(low, high, 0x1504);
  two_words[1] = permute_bytes(low, high, 0x3726);
}

GS_PORTABLE void interleave_columns(uint32_t (&words)[4]) {
  const uint32_t given[4] = {words[0], words[1], words[2], words[3]};
  interleave_columns(given[0], given[2], words);
  interleave_columns(given[1], given[3], words + 2);
}

}  // namespace gs
