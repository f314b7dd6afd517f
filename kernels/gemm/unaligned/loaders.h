// The operands of one warp, from global memory straight into mma.sync fragments. A sum does not care about the order
// of its terms, so lane l takes quarter l % 4 of a step as one contiguous span, of weight rows l / 4 and l / 4 + 8 and
// of token l / 4. Pairs 2i and 2i + 1 of its span are its part of instruction i.
#pragma once

#include "kernels/formats/packed.h"
#include "kernels/formats/plain_pairs.h"
#include "kernels/formats/widen.h"
#include "kernels/gemm/unaligned/args.h"
#include "kernels/gemv/plain_rows.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/unaligned_load.h"

namespace gs {

GS_DEVICE int lane_group() { return static_cast<int>(threadIdx.x) % 32 / 4; }
GS_DEVICE int lane_quarter() { return static_cast<int>(threadIdx.x) % 4; }

// Opaque, or the compiler would work a row's address out again in every step.
GS_DEVICE const uint8_t* kept_in_registers(const uint8_t* address) {
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// One lane's span of one step.
struct SpanPlace {
  int step;
  int k;
  int k_left;    // from `k` to the end of the row; may be negative
  bool is_edge;  // for the whole warp: the row ends within the step or soon after it
};

template <int kPairs>
struct Fragments {
  uint32_t pairs[kPairs];
  float scale = 1;  // of FP8 blocks
};

// A span of `kPairs` pairs of values with `kBits` each. Past the end of the row it has zeros.
template <int kBits, int kPairs>
class RowSpan {
 public:
  static constexpr int kWords = kPairs * kBits / 16;

  template <bool kIsEdge>
  GS_DEVICE void load(const uint8_t* row, const SpanPlace& place, const uint8_t* array_end) {
    if constexpr (kIsEdge) {
      loaded_.load_first(row + bytes_of(place.k), bytes_of(place.k_left), array_end);
    } else {
      loaded_.load(row + bytes_of(place.k));
    }
  }

  GS_DEVICE void read(const SpanPlace& place, uint32_t (&words)[kWords]) {
    loaded_.read(words);
    if (place.is_edge) keep_first_bytes(words, bytes_of(place.k_left));
  }

  // FP8 widens exactly to FP16.
  GS_DEVICE void read_pairs(const SpanPlace& place, uint32_t (&pairs)[kPairs]) {
    uint32_t words[kWords];
    read(place, words);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      pairs[i] = kBits == 8 ? fp16_pair_from_e4m3(words[i / 2] >> i % 2 * 16) : words[i % kWords];
    }
  }

  GS_DEVICE static int bytes_of(int values) { return kBits == 4 ? values >> 1 : values * (kBits / 8); }

 private:
  UnalignedWords<kWords> loaded_;
};

// One token of each lane group.
template <Format kFormat, int kPairs>
class TokenLoader {
 public:
  struct Loaded {
    RowSpan<bits_of(kFormat), kPairs> span;
    float scale;
  };

  GS_DEVICE void point_at(const Matrix& x, int batch, int row) {
    start_ = kept_in_registers(row_start<bits_of(kFormat)>(x, batch, row));
    scales_ = static_cast<const float*>(x.scales) + batch * x.scale_batch_stride + row;
  }

  template <bool kIsEdge>
  GS_DEVICE Loaded load(const UnalignedArgs& args, const SpanPlace& place) const {
    const Matrix& x = args.tiles.product.dense.x;
    Loaded loaded;
    loaded.scale = is_fp8(kFormat) && x.format == Format::kFp8Block ? scales_[place.step * x.scale_stride] : 1;
    loaded.span.template load<kIsEdge>(start_, place, args.x_end);
    return loaded;
  }

  GS_DEVICE static Fragments<kPairs> read(Loaded& loaded, const SpanPlace& place) {
    Fragments<kPairs> fragments;
    loaded.span.read_pairs(place, fragments.pairs);
    fragments.scale = loaded.scale;
    return fragments;
  }

 private:
  const uint8_t* start_;
  const float* scales_;
};

// Weight loaders. `tile` counts a CTA's tiles of 16 rows, of which a lane has two rows.
//   Loader(args, batch, first_tile_row)
//   kType                       of the pairs that it makes
//   prefetch(tile, k)           the spans that start there, into the L2
//   load<kIsEdge>(tile, place)  starts the loads, and returns their registers as a Loaded
//   read(loaded, place, rows)   decodes them
//   factor(tile, half)          what a row's sums still lack
template <Format kWeights, Format kActivations, int kPairs>
class PlainWeightLoader {
  using Span = RowSpan<bits_of(kWeights), kPairs>;

 public:
  static constexpr Format kType =
      is_fp8(kWeights) ? Format::kFp16 : (kWeights == Format::kMxfp4 ? Format::kBf16 : kActivations);

  struct Loaded {
    Span spans[2];
    uint32_t scales[2][2];
  };

  GS_DEVICE PlainWeightLoader(const UnalignedArgs& args, int batch, int first_tile_row)
      : args_(args), weights_(args.tiles.product.dense.weights) {
#pragma unroll
    for (int i = 0; i < 2 * kUnalignedRowTiles; ++i) {
      // Padding reads row 0.
      const int row = max(static_cast<int>(args.tiles.rows.row_at(first_tile_row + 8 * i + lane_group())), 0);
      starts_[i] = kept_in_registers(row_start<bits_of(kWeights)>(weights_, batch, row));
      scale_rows_[i] =
          kWeights == Format::kNvfp4 || kWeights == Format::kMxfp4
              ? scale_row_offset(weights_, batch, row)
              : batch * weights_.scale_batch_stride + (is_fp8(kWeights) ? row >> 7 : row) * weights_.scale_stride;
    }
  }

  GS_DEVICE void prefetch(int tile, int k) const {
    ptx::prefetch_l2(starts_[2 * tile] + Span::bytes_of(k));
    ptx::prefetch_l2(starts_[2 * tile + 1] + Span::bytes_of(k));
  }

  template <bool kIsEdge>
  GS_DEVICE Loaded load(int tile, const SpanPlace& place) const {
    Loaded loaded;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = 2 * tile + half;
      load_scales(scale_rows_[i], place.step, place.k, kIsEdge ? place.k_left : 2 * kPairs, loaded.scales[half]);
      loaded.spans[half].template load<kIsEdge>(starts_[i], place, args_.weights_end);
    }
    return loaded;
  }

  GS_DEVICE void read(Loaded& loaded, const SpanPlace& place, Fragments<kPairs> (&rows)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (is_four_bit(kWeights)) {
        uint32_t words[Span::kWords];
        loaded.spans[half].read(place, words);
        decode(words, loaded.scales[half], rows[half].pairs);
      } else {
        loaded.spans[half].read_pairs(place, rows[half].pairs);
        if (is_fp8(kWeights)) rows[half].scale = float_from_bits(loaded.scales[half][0]);
      }
    }
  }

  GS_DEVICE float factor(int /*tile*/, int /*half*/) const { return kWeights == Format::kNvfp4 ? kNvfp4PairFactor : 1; }

 private:
  // As they are stored: NVFP4's two, or a scale and INT4's zero point. Past the row's end any finite scale will do.
  GS_DEVICE void load_scales(int64_t row, int step, int k, int k_left, uint32_t (&scales)[2]) const {
    scales[0] = is_fp8(kWeights) ? bits_from_float(1) : 0;
    scales[1] = kWeights == Format::kInt4 ? 8 : 0;
    if constexpr (is_fp8(kWeights)) {
      if (weights_.format != Format::kFp8Block) return;
      scales[0] = static_cast<const uint32_t*>(weights_.scales)[row + step];
    } else if constexpr (kWeights == Format::kInt4) {
      if (k_left <= 0) return;
      const int64_t at = row + args_.group_size.quotient(k);
      scales[0] = static_cast<const uint16_t*>(weights_.scales)[at];
      if (weights_.has_zero_points != 0) scales[1] = weights_.zeros[at];
    } else if constexpr (is_four_bit(kWeights)) {
      const uint8_t* bytes = static_cast<const uint8_t*>(weights_.scales) + row +
                             scale_column_offset(weights_, k >> (kWeights == Format::kNvfp4 ? 4 : 5));
      if (k_left > 0) scales[0] = bytes[0];
      if (kWeights == Format::kNvfp4 && k_left > 16) scales[1] = bytes[1];
    }
  }

  GS_DEVICE static void decode(const uint32_t (&words)[Span::kWords], const uint32_t (&scales)[2],
                               uint32_t (&pairs)[kPairs]) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if constexpr (kWeights == Format::kInt4) {
        pairs[i] = int4_pair(kType, words[i / 4], i % 4, int4_zero_pair(kType, scales[1]), scales[0] * 0x10001);
      } else if constexpr (kWeights == Format::kNvfp4) {
        pairs[i] = nvfp4_pair(kType, words[i / 4], i % 4, nvfp4_scale_pair(kType, widen_e4m3_byte(scales[i / 8])));
      } else {
        pairs[i] = mxfp4_pair(words[i / 4], i % 4, mxfp4_scale_pair(scales[0]));
      }
    }
  }

  const UnalignedArgs& args_;
  const Matrix& weights_;
  const uint8_t* starts_[2 * kUnalignedRowTiles];
  int64_t scale_rows_[2 * kUnalignedRowTiles];
};

// Packed weights are always aligned, but x may not be. A span is half a block: two words of each of four threads.
template <Format kWeights, Format kActivations, int kPairs>
class PackedWeightLoader {
  using Codec = PackedCodec<kWeights>;
  using Scales = typename Codec::Scales;

 public:
  static constexpr Format kType = kActivations;

  struct Loaded {
    Words<2> codes[4];
    Scales scales;
  };

  GS_DEVICE PackedWeightLoader(const UnalignedArgs& args, int batch, int first_tile_row)
      : layout_(args.packed), first_tile_row_(first_tile_row) {
    const Matrix& weights = args.tiles.product.dense.weights;
    matrix_ = static_cast<const uint8_t*>(weights.data) + batch * weights.batch_stride;
  }

  GS_DEVICE void prefetch(int /*tile*/, int /*k*/) const {}

  // A span past the last block reads that block again, and meets zeros.
  template <bool kIsEdge>
  GS_DEVICE Loaded load(int tile, const SpanPlace& place) const {
    Loaded loaded;
    const int k = min(place.k, static_cast<int>(layout_.k) - 1);
    const uint8_t* block = matrix_ + layout_.block_offset(first_tile_row_ / kPackedRows, k / kPackedK);
    const int row_pair = first_tile_row_ % kPackedRows / 2 + 8 * tile + lane_group();
    const auto* words = reinterpret_cast<const Words<2>*>(block) + 8 * row_pair + lane_quarter() % 2;
#pragma unroll
    for (int thread = 0; thread < 4; ++thread) loaded.codes[thread] = words[2 * thread];
    loaded.scales = Codec::load_scales(layout_.format, block, row_pair);
    return loaded;
  }

  GS_DEVICE void read(const Loaded& loaded, const SpanPlace& /*place*/, Fragments<kPairs> (&rows)[2]) const {
    const Scales scales = lane_quarter() % 2 == 0 ? loaded.scales : second_half(loaded.scales);
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      const int step = word / 4;
      const int thread = word % 4;
      uint32_t pairs[4];
      Codec::decode(kType, loaded.codes[thread].at[step], step, scales, pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i % 2].pairs[8 * step + i / 2 * 4 + thread] = pairs[i];
    }
  }

  GS_DEVICE float factor(int tile, int half) const {
    return Codec::row_factor(matrix_, layout_.row_factors_offset(),
                             first_tile_row_ + 16 * tile + 8 * half + lane_group());
  }

 private:
  // The scales of a block's second half, where the codec looks for those of its first.
  GS_DEVICE static Nvfp4::Scales second_half(const Nvfp4::Scales& scales) { return {{scales.words[1]}}; }
  GS_DEVICE static Mxfp4::Scales second_half(Mxfp4::Scales scales) { return rotate_right(scales, 8); }
  GS_DEVICE static Int4::Scales second_half(const Int4::Scales& scales) {
    return {{scales.scales[1]}, {scales.zeros[1]}};
  }

  const PackedLayout& layout_;
  const uint8_t* matrix_;
  int first_tile_row_;
};

}  // namespace gs
