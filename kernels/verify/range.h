// Interval arithmetic: where a right FP32 computation can end up.
#pragma once

#include "kernels/verify/numbers.h"

namespace gs::verify {

// An output's FP32 value before it is narrowed. Rounding is monotonic, so narrowing both ends bounds the output with
// no further allowance, and equal ends leave one right answer.
struct alignas(8) Expected {
  float low;
  float high;
};

struct Range {
  double low;
  double high;

  GS_PORTABLE static Range around(double value, double error) { return {value - error, value + error}; }

  GS_PORTABLE double middle() const { return (low + high) / 2; }
  GS_PORTABLE double largest() const { return fmax(fabs(low), fabs(high)); }
  GS_PORTABLE double smallest() const { return low <= 0 && high >= 0 ? 0 : fmin(fabs(low), fabs(high)); }
  GS_PORTABLE bool holds(double value) const { return low <= value && value <= high; }

  GS_PORTABLE Range plus(double term) const { return {low + term, high + term}; }
  GS_PORTABLE Range widened(double error) const { return {low - error, high + error}; }
  GS_PORTABLE Range times(double factor) const {
    return factor < 0 ? Range{high * factor, low * factor} : Range{low * factor, high * factor};
  }
  GS_PORTABLE Range times(const Range& other) const {
    const Range first = times(other.low);
    const Range second = times(other.high);
    return {fmin(first.low, second.low), fmax(first.high, second.high)};
  }
  GS_PORTABLE Range clamped(double floor, double ceiling) const {
    const auto clamp = [&](double value) { return value < floor ? floor : (value > ceiling ? ceiling : value); };
    return {clamp(low), clamp(high)};
  }
  GS_PORTABLE Range narrowed_to(Number number) const { return {narrowed(number, low), narrowed(number, high)}; }
  GS_PORTABLE Expected expected() const { return {static_cast<float>(low), static_cast<float>(high)}; }
};

// Relative: eight roundings to FP32, which is more than any order of an epilogue's products and sums needs.
constexpr double kEpilogueRounding = 0x1p-21;

struct Activation {
  Nonlinearity nonlinearity = Nonlinearity::kNone;
  float gate_alpha = 1;
  float gate_beta = 0;
  float limit = 0;  // infinity for no clamp

  GS_PORTABLE double cdf(double t) const {
    if (nonlinearity == Nonlinearity::kSwiglu || nonlinearity == Nonlinearity::kSilu) return 1 / (1 + exp(-t));
    if (nonlinearity == Nonlinearity::kGelu || nonlinearity == Nonlinearity::kGeglu) return erfc(-t / sqrt(2.0)) / 2;
    return (1 + tanh(0.7978845608028654 * (t + 0.044715 * t * t * t))) / 2;
  }

  // g * cdf(alpha * g). Its slope is at most 1.13 for all three curves, and an FP32 cdf from ex2 or erff is within
  // 2^-20 of the true one.
  GS_PORTABLE Range self_gated(const Range& g, double alpha) const {
    return Range::around(g.middle() * cdf(alpha * g.middle()), 1.13 * (g.high - g.low) / 2 + 0x1p-20 * g.largest());
  }

  GS_PORTABLE Range of_single(const Range& value) const {
    const Range clamped =
        value.clamped(nonlinearity == Nonlinearity::kRelu || nonlinearity == Nonlinearity::kRelu2 ? 0 : -limit, limit);
    if (nonlinearity == Nonlinearity::kNone || nonlinearity == Nonlinearity::kRelu) return clamped;
    if (nonlinearity != Nonlinearity::kRelu2) return self_gated(clamped, 1);
    return clamped.times(clamped).times(Range::around(1, kEpilogueRounding));
  }

  GS_PORTABLE Range of_pair(const Range& gate, const Range& up) const {
    const Range product = self_gated(gate.clamped(-infinite(), limit), gate_alpha)  //
                              .times(up.clamped(-limit, limit).plus(gate_beta));
    return product.times(Range::around(1, kEpilogueRounding));
  }
};

}  // namespace gs::verify
