// Packed NVFP4. Scales are stored as unsigned E5M3, which holds every E4M3 magnitude, subnormals too, as a normal
// number: scale * 2^119 in BF16, whose three top exponent bits are implied, or scale * 2^7 in FP16. A code times its
// scale has six significant bits, so the product is exact, and lacks 2^7.
#pragma once

#include "kernels/formats/e2m1_word.h"
#include "kernels/formats/packed_parts.h"

namespace gs {

struct Nvfp4 {
  using Scales = ScaleWords;

  GS_PORTABLE static int scale_shift(Format type) { return type == Format::kFp16 ? 7 : 4; }

  GS_PORTABLE static Scales load_scales(const PackedFormat& /*format*/, const uint8_t* block, int row_pair) {
    return scale_area<ScaleWords>(block, 0, row_pair);
  }

  GS_PORTABLE static void decode(Format type, uint32_t word, int step, const Scales& scales, uint32_t (&pairs)[4]) {
    const uint32_t implied = type == Format::kFp16 ? 0 : 0x70007000;
    const uint32_t rows = decode_scale_pair(scales.words[step / 2], scale_shift(type), step % 2, implied);
    for (int i = 0; i < 4; ++i) {
      pairs[i] = multiply_pairs(type, decode_e2m1_pair(type, i, word), broadcast_half(rows, i % 2));
    }
  }

  GS_PORTABLE static float row_factor(const uint8_t* /*matrix*/, int64_t /*factors_offset*/, int64_t /*tile_row*/) {
    return 128;
  }

  template <class Source>
  GS_PORTABLE static PackedScaleResult pack_scales(const PackedFormat& format, const Source& source, int64_t k,
                                                   int row_pair, uint8_t* block) {
    PackedScaleResult result;
    ScaleWords scales = {};
    for (int row = 0; row < 2; ++row) {
      for (int step = 0; step < 4; ++step) {
        const int64_t at = k + int64_t{16} * step;
        const float scale = source.holds(row, at) ? e4m3_to_float(static_cast<uint8_t>(source.scale(row, at))) : 0;
        uint32_t byte = 0;
        if (scale > 0) {
          const float raised = scale * (format.type == Format::kFp16 ? 0x1p7F : 0x1p119F);
          byte = float_to_half(format.type, raised) >> scale_shift(format.type) & 0xFF;
        } else if (scale == 0) {
          result.dropped |= 1U << (4 * row + step);  // the implied exponent bits leave no zero
        } else {
          byte = 0xFF;  // NaN, so that the row shows it even if nobody reads the flag
          result.flags |= kFlagBadScale;
        }
        scales.words[step / 2] |= encode_scale_byte(byte, scale_shift(format.type), row, step % 2);
      }
    }
    scale_area<ScaleWords>(block, 0, row_pair) = scales;
    return result;
  }

  GS_PORTABLE static uint32_t encode(Format type, int index, uint32_t first, uint32_t second) {
    return encode_e2m1_pair(type, index, first, second);
  }
};

}  // namespace gs
