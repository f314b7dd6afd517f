// What the reference for an MoE layer needs beside its products.
//
// The second product's input is known only as a centre and a spread. Its errors meet weights of random sign, so the
// output's error is within the root of the sum of the squares of spread times weight.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

// The most that rounding to `number` moves a value up to this size.
GS_PORTABLE double half_step(Number number, double size) {
  const FloatRules rules = rules_of(number);
  return two_to(exponent_of(fmax(size, two_to(rules.lowest_exponent))) - rules.fraction_bits - 1);
}

// Rounds [rows][columns] to 16 bits and then, if `is_quantized`, each group along a row to `code` under its own scale.
struct Requantization {
  static constexpr double kDeviations = 8;  // that a spread stands for

  // The tokens themselves, or with `ranges` only the sizes and the 16-bit number. A token's value that lies on a tie is
  // replaced by 0, so that the first product has one right input.
  Array values;
  const Expected* ranges;
  int64_t group;
  bool is_quantized;
  Number code;  // E4M3 or INT8
  // The ranges are so narrow that most round one way. Otherwise rounding counts as evenly spread noise.
  bool follows_rounding;
  float* centres;
  float* spreads;

  GS_PORTABLE int64_t groups() const { return (values.columns + group - 1) / group; }
  GS_PORTABLE int64_t count() const { return values.rows * groups(); }

  GS_PORTABLE Range range_at(int64_t row, int64_t column) const {
    if (ranges == nullptr) return Range::around(values.at(0, row, column), 0);
    const Range range = {ranges[row * values.columns + column].low, ranges[row * values.columns + column].high};
    return follows_rounding ? range.narrowed_to(values.number) : range;
  }

  GS_PORTABLE Range quantized(const Range& scale, int64_t row, int64_t column) const {
    const Range inverse = Range{1 / scale.high, 1 / scale.low}.times(Range::around(1, kEpilogueRounding));
    const Range rounded = range_at(row, column).times(inverse).narrowed_to(code);
    if (ranges != nullptr || rounded.low == rounded.high) return rounded.times(scale);
    values.set_code(values.offset(0, row, column), 0);
    return {0, 0};
  }

  GS_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / groups();
    const int64_t first = index % groups() * group;
    const int64_t end = first + group < values.columns ? first + group : values.columns;
    const bool is_integer = code == Number::kInt8;
    const double largest_code = is_integer ? 127 : 448;
    Range scale = {0x1p-126, 0x1p-126};
    for (int64_t column = first; is_quantized && column < end; ++column) {
      const Range range = range_at(row, column);
      scale = {fmax(scale.low, range.smallest() / largest_code), fmax(scale.high, range.largest() / largest_code)};
    }
    for (int64_t column = first; column < end; ++column) {
      const Range range = is_quantized && follows_rounding ? quantized(scale, row, column) : range_at(row, column);
      centres[row * values.columns + column] = static_cast<float>(range.middle());
      if (spreads == nullptr) continue;
      double rounding = half_step(values.number, range.largest());
      if (is_quantized)
        rounding += is_integer ? scale.high / 2 : fmax(range.largest() / 16, scale.high * half_step(code, 0));
      const double radius = (range.high - range.low) / 2;
      // A product's own range already stands for kDeviations.
      const double spread = follows_rounding ? kDeviations * radius : hypot(radius, kDeviations * rounding / sqrt(3.0));
      spreads[row * values.columns + column] = static_cast<float>(spread);
    }
  }
};

// Each token's weighted sum of its rows, which a layer may or may not round to `number` first.
struct WeightedSum {
  static constexpr double kWeightTolerance = 0x1p-18;  // relative: a router's FP32 arithmetic, and the sum's own

  const Expected* rows;   // from the centres
  const Expected* noise;  // from the spreads: only their widths count
  const int32_t* row_of_slot;
  const float* weights;
  int64_t tokens;
  int64_t top_k;
  int64_t hidden;
  Number number;
  Expected* expected;

  GS_PORTABLE int64_t count() const { return tokens * hidden; }

  GS_PORTABLE void operator()(int64_t index) const {
    double sum = 0;
    double squares = 0;
    double rounding = 0;
    for (int64_t slot = index / hidden * top_k; slot < (index / hidden + 1) * top_k; ++slot) {
      if (row_of_slot[slot] < 0) continue;
      const int64_t at = row_of_slot[slot] * hidden + index % hidden;
      const Range value = Range{rows[at].low, rows[at].high}.widened((double{noise[at].high} - noise[at].low) / 2);
      const double weight = weights[slot];
      const double radius = weight * (value.high - value.low) / 2;
      sum += weight * value.middle();
      squares += radius * radius;
      rounding += fabs(weight) * (half_step(number, value.largest()) + kWeightTolerance * value.largest());
    }
    expected[index] = Range::around(sum, sqrt(squares) + rounding).expected();
  }
};

// One kernel runs either.
struct ExpertsJob {
  bool is_sum;
  Requantization requantization;
  WeightedSum sum;

  GS_PORTABLE int64_t count() const { return is_sum ? sum.count() : requantization.count(); }
  GS_PORTABLE void operator()(int64_t index) const { is_sum ? sum(index) : requantization(index); }
};

}  // namespace gs::verify
