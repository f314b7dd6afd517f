// Quantisation of 16 neighbouring values of one row, for the kernel and the host backend alike.
#pragma once

#include "kernels/args/quantize.h"
#include "kernels/formats/half_pair.h"
#include "kernels/formats/scale_layout.h"

#ifdef __CUDACC__
#include "kernels/primitives/global_memory.h"
#endif

namespace gs {

// The floor keeps the reciprocal finite where all values are zero.
GS_PORTABLE float scale_for_peak(Format output, float peak) {
  return fmaxf(peak / (output == Format::kNvfp4 ? kLargestE4m3 * kLargestE2m1 : kLargestE4m3), 0x1p-126F);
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

// E4M3 has no infinity. A finite value keeps its bits, a zero's sign too.
GS_PORTABLE float scaled_or_nan(float value, float inverse) { return fmaf(value, 0, value * inverse); }

class QuantizeRun {
 public:
  // Past the end of a row or of the rows, values are zeros that are never stored.
  GS_PORTABLE QuantizeRun(const QuantizeOperands& operands, int64_t part, int64_t row, int64_t run)
      : operands_(operands), part_(part), row_(row), run_(run) {
    const int64_t left = row < operands.m ? operands.k - run * kQuantizeRun : 0;
    count_ = static_cast<int>(left > kQuantizeRun ? kQuantizeRun : (left < 0 ? 0 : left));
    const int64_t first = (part * operands.m + row) * operands.x_stride + run * kQuantizeRun;
    if (count_ == kQuantizeRun && load_whole(first)) return;
    for (int i = 0; i < kQuantizeRun; ++i) {
      values_[i] = i < count_ ? load_as_float(operands.x, operands.input, first + i) : 0;
    }
  }

  GS_PORTABLE float finite_peak() const {
    float peak = 0;
    for (const float value : values_) peak = fabsf(value) <= 0x1.FFFFFEp127F ? fmaxf(peak, fabsf(value)) : peak;
    return peak;
  }

  // `inverse` is the reciprocal of the scale, here and below.
  GS_PORTABLE void store_fp8(float inverse, OnInfinity on_infinity) const {
    uint32_t words[4] = {};
    for (int i = 0; i < kQuantizeRun; ++i) {
      const float scaled = on_infinity == OnInfinity::kNan ? scaled_or_nan(values_[i], inverse) : values_[i] * inverse;
      words[i / 4] |= static_cast<uint32_t>(float_to_e4m3(scaled)) << (8 * (i % 4));
    }
    store(words, out_index(), count_);
  }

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
    store(words, out_index() / 2, (count_ + 1) / 2);
  }

  // For the two formats that have a scale per tensor.
  GS_PORTABLE void store_under_tensor_scale(float inverse, bool is_computed) const {
    if (operands_.output == Format::kNvfp4) return store_nvfp4(inverse);
    store_fp8(inverse, is_computed ? OnInfinity::kNan : OnInfinity::kSaturate);
  }

 private:
  GS_PORTABLE int64_t out_index() const {
    return part_ * operands_.out_batch_stride + row_ * operands_.out_stride + run_ * kQuantizeRun;
  }

  // By 16 bytes, if the alignment allows.
  GS_PORTABLE bool load_whole([[maybe_unused]] int64_t first) {
#ifdef __CUDACC__
    const bool is_fp32 = operands_.input == Format::kFp32;
    const uint8_t* start = static_cast<const uint8_t*>(operands_.x) + first * (is_fp32 ? 4 : 2);
    if (reinterpret_cast<uint64_t>(start) % 16 != 0) return false;
    const auto* from = reinterpret_cast<const Words<4>*>(start);
    if (is_fp32) {
      const Words<4> words[4] = {from[0], from[1], from[2], from[3]};
      for (int i = 0; i < kQuantizeRun; ++i) values_[i] = float_from_bits(words[i / 4].at[i % 4]);
      return true;
    }
    const Words<4> words[2] = {from[0], from[1]};
    for (int i = 0; i < kQuantizeRun; ++i) values_[i] = pair_half(operands_.input, words[i / 8].at[i / 2 % 4], i % 2);
    return true;
#else
    return false;
#endif
  }

  template <int kWords>
  GS_PORTABLE void store(const uint32_t (&words)[kWords], int64_t offset, int bytes) const {
    auto* out = static_cast<uint8_t*>(operands_.out);
#ifdef __CUDACC__
    if (bytes == 4 * kWords && reinterpret_cast<uint64_t>(out + offset) % (4 * kWords) == 0) {
      Words<kWords> whole;
      for (int i = 0; i < kWords; ++i) whole.at[i] = words[i];
      *reinterpret_cast<Words<kWords>*>(out + offset) = whole;
      return;
    }
#endif
    for (int i = 0; i < 4 * kWords; ++i) {
      if (i < bytes) out[offset + i] = static_cast<uint8_t>(words[i / 4] >> (8 * (i % 4)));
    }
  }

  const QuantizeOperands& operands_;
  int64_t part_;
  int64_t row_;
  int64_t run_;
  int count_;
  float values_[kQuantizeRun];
};

}  // namespace gs
