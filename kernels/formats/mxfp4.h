// Packed MXFP4. No 16-bit float holds every E8M0 scale times the 2^126 or 2^14 that a decoded code lacks, so scales
// are stored relative to the largest of their row: one that is 2^d below it decodes its codes to code * 2^(1 - d).
// The row's FP32 factor restores the rest. `source.largest_scale(row)` gives that largest byte.
#pragma once

#include "kernels/formats/e2m1_word.h"
#include "kernels/formats/packed_parts.h"

namespace gs {

struct Mxfp4 {
  using Scales = uint32_t;

  static constexpr int kScaleShift = 7;

  GS_PORTABLE static Scales load_scales(const PackedFormat& /*format*/, const uint8_t* block, int row_pair) {
    return scale_area<uint32_t>(block, 0, row_pair);
  }

  GS_PORTABLE static void decode(Format type, uint32_t word, int step, const Scales& scales, uint32_t (&pairs)[4]) {
    const uint32_t rows = decode_scale_pair(scales, kScaleShift, step / 2, 0);
    for (int i = 0; i < 4; ++i) {
      pairs[i] = multiply_pairs(type, decode_e2m1_pair(type, i, word), broadcast_half(rows, i % 2));
    }
  }

  GS_PORTABLE static float row_factor(const uint8_t* matrix, int64_t factors_offset, int64_t tile_row) {
    return reinterpret_cast<const float*>(matrix + factors_offset)[tile_row];
  }

  // What to store for a row. A NaN scale is the largest, and so makes the whole row NaN.
  GS_PORTABLE static float factor_for(uint8_t largest_scale) { return e8m0_to_float(largest_scale) / 2; }

  template <class Source>
  GS_PORTABLE static PackedScaleResult pack_scales(const PackedFormat& format, const Source& source, int64_t k,
                                                   int row_pair, uint8_t* block) {
    const bool is_fp16 = format.type == Format::kFp16;
    const uint32_t deepest = is_fp16 ? 24 : 126;  // below it, 0.5 times the scale is no longer exact
    PackedScaleResult result;
    uint32_t word = 0;
    for (int row = 0; row < 2; ++row) {
      for (int group = 0; group < 2; ++group) {
        const int64_t at = k + int64_t{32} * group;
        if (!source.holds(row, at)) continue;
        const uint32_t scale = source.scale(row, at);
        const uint32_t depth = source.largest_scale(row) - scale;
        if (scale == 255) result.flags |= kFlagBadScale;
        if (depth <= deepest) {
          word |= encode_scale_byte(is_fp16 ? (30 - depth) << 3 : 254 - depth, kScaleShift, row, group);
        } else {
          result.dropped |= 3U << (4 * row + 2 * group);
        }
      }
    }
    result.lossy = result.dropped;
    scale_area<uint32_t>(block, 0, row_pair) = word;
    return result;
  }

  GS_PORTABLE static uint32_t encode(Format type, int index, uint32_t first, uint32_t second) {
    return encode_e2m1_pair(type, index, first, second);
  }
};

}  // namespace gs
