// Quantisation of 16 neighbouring values of one row, for the kernel and the host backend alike.
#pragma once

#include "kernels/args/quantize.h"
#include "kernels/formats/byte_pairs.h"
#include "kernels/formats/e4m3_words.h"
#include "kernels/formats/fp8_scales.h"
#include "kernels/formats/scale_layout.h"
#include "kernels/quantize/run_memory.h"

namespace gs {

// Of a row or a block, from its QuantizeRun::peak. INT8 has no NaN, so its scale stands in for one.
GS_PORTABLE float own_scale(const QuantizeOperands& operands, float peak) {
  if (operands.output != Format::kInt8) return scale_for_peak(operands.output, peak);
  if (operands.tensor_scale != nullptr) return peak >= 0 ? *operands.tensor_scale : not_a_number();
  return peak <= kLargestFloat ? fmaxf(peak / kLargestInt8, 0x1p-126F) : not_a_number();
}

// Magnitudes order as their bits do, with infinity and NaN on top.
GS_PORTABLE float larger_magnitude(float magnitude, float value) {
  const uint32_t bits = bits_from_float(value) & 0x7FFFFFFF;
  return bits > bits_from_float(magnitude) ? float_from_bits(bits) : magnitude;
}

// The E2M1 code nearest to value / scale. An E4M3 scale times a midpoint is exact, so ties are seen as ties.
GS_PORTABLE uint32_t scaled_e2m1_code(float value, float scale) {
  const float magnitude = fabsf(value);
  const auto above = [&](float midpoint) { return magnitude > midpoint * scale ? 1U : 0U; };
  const auto reaches = [&](float midpoint) { return magnitude >= midpoint * scale ? 1U : 0U; };
  return bits_from_float(value) >> 31 << 3 |
         (above(0.25F) + reaches(0.75F) + above(1.25F) + reaches(1.75F) + above(2.5F) + reaches(3.5F) + above(5));
}

// Under a scale that was given, saturating is what the caller asked for. A computed one leaves every finite value in
// range, so saturating would only pass an infinity off as the peak.
enum class OnInfinity { kSaturate, kNan };

class QuantizeRun {
 public:
  // Past the end of a row or of the rows, values are zeros that are never stored.
  GS_PORTABLE QuantizeRun(const QuantizeOperands& operands, int64_t part, int64_t row, int64_t run)
      : operands_(operands), part_(part), row_(row), run_(run), count_(count_of(operands, row, run)) {
    load_run(operands.x, operands.input, (part * operands.m + row) * operands.x_stride + run * kQuantizeRun, count_,
             values_);
  }

  GS_PORTABLE static int count_of(const QuantizeOperands& operands, int64_t row, int64_t run) {
    const int64_t left = row < operands.m ? operands.k - run * kQuantizeRun : 0;
    return static_cast<int>(left > kQuantizeRun ? kQuantizeRun : (left < 0 ? 0 : left));
  }

  GS_PORTABLE int count() const { return count_; }
  GS_PORTABLE RunValues& values() { return values_; }

  GS_PORTABLE float finite_peak() const {
    float peak = 0;
    for (const float value : values_) peak = larger_if_finite(peak, value);
    return peak;
  }

  GS_PORTABLE float peak() const {
    if (operands_.output != Format::kInt8) return finite_peak();
    float peak = 0;
    for (const float value : values_) peak = larger_magnitude(peak, value);
    return peak;
  }

  // `inverse` is the reciprocal of the scale, here and below.
  GS_PORTABLE void store_bytes(float inverse, OnInfinity on_infinity) const {
    uint32_t words[4] = {};
    if (operands_.output == Format::kInt8) {
      for (int i = 0; i < kQuantizeRun; ++i)
        words[i / 4] |= uint32_t{float_to_int8(values_[i] * inverse)} << (8 * (i % 4));
    } else {
      for (int i = 0; i < kQuantizeRun; ++i) {
        const float scaled =
            on_infinity == OnInfinity::kNan ? scaled_or_nan(values_[i], inverse) : values_[i] * inverse;
        words[i / 4] |= static_cast<uint32_t>(float_to_e4m3(scaled)) << (8 * (i % 4));
      }
    }
    if (operands_.form == CodeForm::kWidened) {
      for (int first = 0; first < kQuantizeRun; first += 8) {
        uint32_t pairs[4];
        for (int i = 0; i < 4; ++i) pairs[i] = widen_e4m3_pair(Format::kBf16, words[first / 4 + i / 2] >> (i % 2 * 16));
        store_words(operands_.out, 2 * (out_index() + first), 2 * (count_ - first), pairs);
      }
      return;
    }
    if (operands_.form == CodeForm::kInterleaved) interleave_columns(words);
    store_words(operands_.out, out_index(), count_, words);
  }

  GS_PORTABLE void store_unscaled() const { store_run(operands_.out, operands_.output, out_index(), count_, values_); }

  GS_PORTABLE void store_nvfp4(float inverse) const {
    uint32_t peak_bits = 0;  // as an integer a NaN is the largest, and so becomes the scale
    for (const float value : values_) {
      const uint32_t bits = bits_from_float(scaled_or_nan(value, inverse)) & 0x7FFFFFFF;
      peak_bits = bits > peak_bits ? bits : peak_bits;
    }
    const uint8_t scale_code = float_to_e4m3(float_from_bits(peak_bits) / kLargestE2m1);
    const ScaleLayout layout = operands_.scale_layout;
    static_cast<uint8_t*>(operands_.scales)[part_ * scale_count(layout, operands_.m, operands_.scale_stride) +
                                            scale_offset(layout, row_, run_, operands_.scale_stride)] = scale_code;
    const float scale = e4m3_to_float(scale_code);
    uint32_t words[2] = {};
    for (int i = 0; i < kQuantizeRun; ++i) {
      words[i / 8] |= scale > 0 ? scaled_e2m1_code(values_[i] * inverse, scale) << (4 * (i % 8)) : 0;
    }
    store_words(operands_.out, out_index() / 2, (count_ + 1) / 2, words);
  }

  // For the two formats that have a scale per tensor.
  GS_PORTABLE void store_under_tensor_scale(float inverse, bool is_computed) const {
    if (operands_.output == Format::kNvfp4) return store_nvfp4(inverse);
    store_bytes(inverse, is_computed ? OnInfinity::kNan : OnInfinity::kSaturate);
  }

 private:
  GS_PORTABLE int64_t out_index() const {
    return part_ * operands_.out_batch_stride + row_ * operands_.out_stride + run_ * kQuantizeRun;
  }

  const QuantizeOperands& operands_;
  int64_t part_;
  int64_t row_;
  int64_t run_;
  int count_;
  RunValues values_;
};

}  // namespace gs
