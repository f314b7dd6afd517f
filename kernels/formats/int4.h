// Packed INT4. Pair i sits 4i bits up in each half of the word. Set into the mantissa of a float whose last place is
// 1, a code loses its zero point exactly and is then rounded once, by its scale. A block holds each of its groups'
// 32 pairs of 16-bit scales, then, if there are any, each group's 32 pairs of zero-point bytes. `source.zero(row, k)`
// gives a zero point.
//
// An FP16 scale under BF16 is the sum of two BF16 numbers. A code times the smaller is exact, so the weight is still
// rounded only once.
#pragma once

#include "kernels/formats/half_pair.h"
#include "kernels/formats/packed_parts.h"

namespace gs {

struct Int4 {
  struct Scales {
    uint32_t scales[2];  // for each half of the block
    uint32_t zeros[2];
    uint32_t rests[2];
    bool has_rests;
  };

  static constexpr int kGroupScaleBytes = 128;

  GS_PORTABLE static uint32_t unit_place(Format type) { return type == Format::kFp16 ? 0x64006400 : 0x43004300; }

  GS_PORTABLE static Scales load_scales(const PackedFormat& format, const uint8_t* block, int row_pair) {
    Scales loaded;
    loaded.has_rests = format.has_fp16_scales != 0;
    for (int half = 0; half < 2; ++half) {
      const int index = half * (format.int4_groups - 1) * 32 + row_pair;
      loaded.scales[half] = scale_area<uint32_t>(block, 0, index);
      loaded.rests[half] = 0;
      if (loaded.has_rests) {
        const float first = pair_half(Format::kFp16, loaded.scales[half], 0);
        const float second = pair_half(Format::kFp16, loaded.scales[half], 1);
        const uint32_t nearest = loaded.scales[half] = make_pair(Format::kBf16, first, second);
        loaded.rests[half] = make_pair(Format::kBf16, first - pair_half(Format::kBf16, nearest, 0),
                                       second - pair_half(Format::kBf16, nearest, 1));
      }
      loaded.zeros[half] = unit_place(format.type) | 0x00080008;
      if (format.has_zero_points != 0) {
        const uint32_t bytes = scale_area<uint16_t>(block, format.int4_groups * kGroupScaleBytes, index);
        loaded.zeros[half] = mask_and_set(bytes * 0x101, 0x00FF00FF, unit_place(format.type));
      }
    }
    return loaded;
  }

  GS_PORTABLE static void decode(Format type, uint32_t word, int step, const Scales& scales, uint32_t (&pairs)[4]) {
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes = mask_and_set(word >> (4 * i), 0x000F000F, unit_place(type));
      const uint32_t centred = subtract_pairs(type, codes, broadcast_half(scales.zeros[step / 2], i % 2));
      const uint32_t scale = broadcast_half(scales.scales[step / 2], i % 2);
      if (scales.has_rests) {
        const uint32_t rest = multiply_pairs(type, centred, broadcast_half(scales.rests[step / 2], i % 2));
        pairs[i] = multiply_add_pairs(type, centred, scale, rest);
      } else {
        pairs[i] = multiply_pairs(type, centred, scale);
      }
    }
  }

  GS_PORTABLE static float row_factor(const uint8_t* /*matrix*/, int64_t /*factors_offset*/, int64_t /*tile_row*/) {
    return 1;
  }

  template <class Source>
  GS_PORTABLE static PackedScaleResult pack_scales(const PackedFormat& format, const Source& source, int64_t k,
                                                   int row_pair, uint8_t* block) {
    const float largest_weight = format.type == Format::kFp16 ? 65504 : 0x1.FEp127F;
    PackedScaleResult result;
    for (int group = 0; group < format.int4_groups; ++group) {
      const int64_t at = k + int64_t{32} * group;
      uint32_t scales = 0;
      uint32_t zeros = 0;
      for (int row = 0; row < 2; ++row) {
        if (!source.holds(row, at)) continue;
        const uint32_t scale = source.scale(row, at);
        const uint32_t zero = format.has_zero_points != 0 ? source.zero(row, at) : 8;
        const auto reach = static_cast<float>(zero < 8 ? 15 - zero : zero);
        const float widest = reach * fabsf(half_to_float(format.scale_type(), static_cast<uint16_t>(scale)));
        if (!(widest <= largest_weight) || zero > 16) result.flags |= kFlagBadScale;
        scales |= scale << (16 * row);
        zeros |= zero << (8 * row);
      }
      scale_area<uint32_t>(block, 0, 32 * group + row_pair) = scales;
      if (format.has_zero_points != 0) {
        scale_area<uint16_t>(block, format.int4_groups * kGroupScaleBytes, 32 * group + row_pair) =
            static_cast<uint16_t>(zeros);
      }
    }
    return result;
  }

  GS_PORTABLE static uint32_t encode(Format /*type*/, int index, uint32_t first, uint32_t second) {
    return (first | second << 16) << (4 * index);
  }
};

}  // namespace gs
