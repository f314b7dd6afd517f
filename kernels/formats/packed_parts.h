// What the 4-bit formats have in common. Each is a struct of static functions:
//   load_scales(format, block, row_pair)             the scales of one thread's two rows in one block
//   decode(type, word, step, scales, pairs)          a word as four pairs of 16-bit floats
//   row_factor(matrix, factors_offset, tile_row)     what the decoded values of a row still lack
//   pack_scales(format, source, k, row_pair, block)  writes the scales, and says which codes to drop
//   encode(type, index, first, second)               the bits of a word that hold one pair
// While packing, `source` is one row pair: source.scale(row, k) gives raw scale bits, with `row` 0 or 1, and
// source.holds(row, k) is false for padding.
#pragma once

#include "kernels/args/packed_layout.h"

namespace gs {

struct alignas(8) ScaleWords {
  uint32_t words[2];
};

struct PackedScaleResult {
  uint32_t flags = 0;
  uint32_t dropped = 0;  // bit 4 * row + step: these codes are stored as zeros
  uint32_t lossy = 0;    // likewise: dropping these loses something, unless they were zeros
};

template <class Word>
GS_PORTABLE const Word& scale_area(const uint8_t* block, int offset, int index) {
  return reinterpret_cast<const Word*>(block + kPackedCodeBytes + offset)[index];
}

template <class Word>
GS_PORTABLE Word& scale_area(uint8_t* block, int offset, int index) {
  return reinterpret_cast<Word*>(block + kPackedCodeBytes + offset)[index];
}

}  // namespace gs
