// The GEMV's product for row-major weights. A step is consecutive values under one scale, widened to FP32.
#pragma once

#include "kernels/args/gemv.h"
#include "kernels/formats/matrix_reader.h"
#include "kernels/formats/widen.h"
#include "kernels/gemv/plain_rows.h"
#include "kernels/primitives/global_memory.h"

namespace gs {

// kFp8 stands for all its scalings. 4-bit weights take BF16 or FP16 activations, and the rest their own type.
template <Format kWeights, int kTileTokens>
class PlainProduct {
  static constexpr int kStep = gemv_step(kWeights);
  static constexpr int kWeightWords = kStep * bits_of(kWeights) / 32;
  static constexpr int kXBits = is_fp8(kWeights) ? 8 : 16;
  static constexpr int kXLoads = kStep * kXBits / 128;

 public:
  static constexpr int kRows = kGemvTeamRows;
  static constexpr int kTokens = kTileTokens;
  static constexpr int kStepsInFlight = gemv_steps_in_flight(kWeights);
  static constexpr int kLongestRun = 32;

  struct Loaded {
    Words<kWeightWords> weights[kRows];
    uint32_t scales[kRows];  // as stored
    uint32_t zeros[kRows];
  };

  GS_DEVICE PlainProduct(const GemvArgs& args, int64_t batch, int64_t unit, int token)
      : x_(args.operands.x),
        weights_(args.operands.weights),
        x_row_(row_start<kXBits>(x_, batch, token)),
        x_scales_(fp32_scales(x_, batch) + token),
        tokens_(static_cast<int>(args.operands.m) - token),
        steps_(static_cast<int>(args.operands.k) / kStep) {
    const RowOrder& order = args.units.order;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      // Past N, the last row is read again.
      const int64_t row = order.gated ? order.row_of(unit, slot) : min(kRows * unit + slot, order.channels - 1);
      rows_[slot] = row_start<bits_of(kWeights)>(weights_, batch, row);
      scale_rows_[slot] = scale_row_offset(weights_, batch, is_fp8(kWeights) ? row >> 7 : row);
    }
  }

  GS_DEVICE int steps() const { return steps_; }

  GS_DEVICE Loaded load(uint32_t step) const {
    Loaded loaded;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      loaded.weights[slot] = ptx::load_streaming<kWeightWords>(rows_[slot] + uint64_t{step} * 4 * kWeightWords);
      load_scale(step, slot, loaded.scales[slot], loaded.zeros[slot]);
    }
    return loaded;
  }

  GS_DEVICE void add(const Loaded& loaded, uint32_t step, float (&sums)[kTokens][kRows]) const {
    float w[kRows][kStep];
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) widen_weights(loaded.weights[slot], loaded.zeros[slot], w[slot]);
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      if (token > 0 && token >= tokens_) break;
      float x[kStep];
      read_x(token, step, x);
#pragma unroll
      for (int slot = 0; slot < kRows; ++slot) {
        float dot = is_16_bit(kWeights) ? sums[token][slot] : 0;
#pragma unroll
        for (int i = 0; i < kStep; ++i) dot = fmaf(x[i], w[slot][i], dot);
        sums[token][slot] = is_16_bit(kWeights)
                                ? dot
                                : fmaf(dot * dot_factor(token, step), scale(loaded.scales[slot]), sums[token][slot]);
      }
    }
  }

  GS_DEVICE float factor(int /*slot*/) const { return 1; }

 private:
  GS_DEVICE Format x_type() const { return is_four_bit(kWeights) ? x_.format : kWeights; }

  GS_DEVICE void load_scale(uint32_t step, int slot, uint32_t& scale, uint32_t& zero) const {
    const uint32_t k = step * kStep;
    scale = bits_from_float(1);
    zero = 8;
    if constexpr (kWeights == Format::kInt4) {
      const int64_t at = scale_rows_[slot] + k / static_cast<uint32_t>(weights_.group_size);
      scale = static_cast<const uint16_t*>(weights_.scales)[at];
      if (weights_.has_zero_points != 0) zero = weights_.zeros[at];
    } else if constexpr (is_four_bit(kWeights)) {
      const int64_t at = scale_rows_[slot] + scale_column_offset(weights_, k / (kWeights == Format::kNvfp4 ? 16 : 32));
      scale = static_cast<const uint8_t*>(weights_.scales)[at];
    } else if (is_fp8(kWeights) && weights_.format == Format::kFp8Block) {
      scale = static_cast<const uint32_t*>(weights_.scales)[scale_rows_[slot] + k / 128];
    }
  }

  GS_DEVICE float scale(uint32_t bits) const {
    if (kWeights == Format::kInt4) return half_to_float(x_type(), static_cast<uint16_t>(bits));
    if (kWeights == Format::kNvfp4) return widen_e4m3_byte(bits);
    if (kWeights == Format::kMxfp4) return e8m0_to_float(static_cast<uint8_t>(bits));
    return float_from_bits(bits);
  }

  GS_DEVICE float dot_factor(int token, uint32_t step) const {
    if (kWeights == Format::kNvfp4 || kWeights == Format::kMxfp4) return kWidenedE2m1Factor;
    if (is_fp8(kWeights) && x_.format == Format::kFp8Block) {
      return x_scales_[step * kStep / 128 * x_.scale_stride + token];
    }
    return 1;
  }

  GS_DEVICE static void widen_weights(const Words<kWeightWords>& words, uint32_t zero, float (&values)[kStep]) {
    if constexpr (is_16_bit(kWeights)) {
      widen_halves(kWeights, words.at, values);
    } else if constexpr (is_fp8(kWeights)) {
      widen_e4m3(words.at, values);
    } else if constexpr (kWeights == Format::kInt4) {
      widen_int4(words.at[0], zero, values);
      widen_int4(words.at[1], zero, values + 8);
    } else {
      widen_e2m1(words.at[0], values);
      widen_e2m1(words.at[1], values + 8);
    }
  }

  GS_DEVICE void read_x(int token, uint32_t step, float (&values)[kStep]) const {
    const auto* row = reinterpret_cast<const Words<4>*>(x_row_ + token * x_.row_stride * (kXBits / 8));
    uint32_t words[4 * kXLoads];
#pragma unroll
    for (int i = 0; i < kXLoads; ++i) {
      const Words<4> loaded = (row + step * kXLoads)[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) words[4 * i + j] = loaded.at[j];
    }
    if constexpr (is_fp8(kWeights)) {
      widen_e4m3(words, values);
    } else {
      widen_halves(x_type(), words, values);
    }
  }

  const Matrix& x_;
  const Matrix& weights_;
  const uint8_t* x_row_;
  const float* x_scales_;
  int tokens_;  // may be more than kTokens
  int steps_;
  const uint8_t* rows_[kRows];
  int64_t scale_rows_[kRows];
};

}  // namespace gs
