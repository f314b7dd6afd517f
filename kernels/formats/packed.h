// Writes the packed layout in any 4-bit format, and reads it in those and in lossless BF16.
#pragma once

#include "kernels/formats/int4.h"
#include "kernels/formats/lossless.h"
#include "kernels/formats/mxfp4.h"
#include "kernels/formats/nvfp4.h"

namespace gs {

// The table of 4-bit formats: calls `body` with the one that is named.
template <class Body>
GS_PORTABLE constexpr auto with_packed_format(Format format, const Body& body) {
  if (format == Format::kNvfp4) return body(Nvfp4{});
  if (format == Format::kMxfp4) return body(Mxfp4{});
  return body(Int4{});
}

template <Format kFormat>
struct PackedCodec;
template <>
struct PackedCodec<Format::kNvfp4> : Nvfp4 {};
template <>
struct PackedCodec<Format::kMxfp4> : Mxfp4 {};
template <>
struct PackedCodec<Format::kInt4> : Int4 {};
template <>
struct PackedCodec<Format::kBf16> : Lossless {};

GS_PORTABLE Spills spills_of(const PackedLayout& layout, const uint8_t* matrix) {
  return {matrix, layout.spills_offset(), layout.bytes()};
}

// The tile row, within its row tile, of a row pair's first (0) or second (1) row.
GS_PORTABLE constexpr int row_in_tile(int row_pair, int row) { return row_pair / 8 * 16 + row_pair % 8 + 8 * row; }

// Packs one row pair of the block that starts at `k`: 64 bytes of codes and their scales. Returns device flags.
// Besides what packed_parts.h lists, `source.code(row, k)` gives a code from 0 to 15.
template <class Source>
GS_PORTABLE uint32_t pack_row_pair(const PackedFormat& format, const Source& source, int64_t k, int row_pair,
                                   uint8_t* block) {
  return with_packed_format(format.format, [&](auto codec) {
    PackedScaleResult result = codec.pack_scales(format, source, k, row_pair, block);
    for (int slot = 0; slot < 16; ++slot) {
      const int step = slot % 4;
      uint32_t word = 0;
      for (int i = 0; i < 4; ++i) {
        const int row = i % 2;
        const int64_t at = k + (16 * step + 8 * (i / 2) + 2 * (slot / 4));
        const uint32_t first = source.holds(row, at) ? source.code(row, at) : 0;
        const uint32_t second = source.holds(row, at + 1) ? source.code(row, at + 1) : 0;
        const uint32_t bit = 1U << (4 * row + step);
        if ((result.dropped & bit) == 0) word |= codec.encode(format.type, i, first, second);
        if ((result.lossy & bit) != 0 && ((first | second) & 7) != 0) result.flags |= kFlagScaleRange;
      }
      reinterpret_cast<uint32_t*>(block)[16 * row_pair + slot] = word;
    }
    return result.flags;
  });
}

// One weight, by its row in the checkpoint.
GS_PORTABLE float packed_weight(const PackedLayout& layout, const uint8_t* matrix, int64_t row, int64_t k) {
  const int64_t tile_row = layout.rows.tile_row_of(row);
  const uint8_t* block = matrix + layout.block_offset(tile_row >> 6, k >> 6);
  const auto in_tile = static_cast<int>(tile_row & 63);
  const auto in_block = static_cast<int>(k & 63);
  const int row_pair = in_tile / 16 * 8 + in_tile % 8;
  const int step = in_block / 16;
  const int thread = 4 * row_pair + in_block % 8 / 2;
  const auto own_value = [&](const uint32_t(&pairs)[4]) {
    const bool second_row = (in_tile & 8) != 0;
    const uint32_t pair = (in_block & 8) != 0 ? (second_row ? pairs[3] : pairs[2]) : (second_row ? pairs[1] : pairs[0]);
    return pair_half(layout.format.type, pair, in_block % 2);
  };
  uint32_t pairs[1][4] = {};
  if (layout.format.format == Format::kBf16) {
    Lossless::read(block, thread, step, spills_of(layout, matrix), pairs);
    return own_value(pairs[0]);
  }
  const uint32_t word = reinterpret_cast<const uint32_t*>(block)[kPackedSteps * thread + step];
  return with_packed_format(layout.format.format, [&](auto codec) {
    const auto scales = codec.load_scales(layout.format, block, row_pair);
    for (int known = 0; known < 4; ++known) {  // a constant step keeps the scales in registers
      if (known == step) codec.decode(layout.format.type, word, known, scales, pairs[0]);
    }
    return own_value(pairs[0]) * codec.row_factor(matrix, layout.row_factors_offset(), tile_row);
  });
}

}  // namespace gs
