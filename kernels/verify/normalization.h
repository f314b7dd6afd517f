// The reference for the norm before any quantising. An index is a row.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

struct Normalization {
  // Relative. FP32 sums of squares are made of positive terms, and a root halves their error.
  static constexpr double kTolerance = 0x1p-18;

  Array x;
  Array residual;  // may be absent
  Array weight;
  double weight_offset;
  double epsilon;
  Array results;   // FP32
  Expected* sums;  // of x and the residual; may be null

  GS_PORTABLE int64_t count() const { return x.rows; }

  GS_PORTABLE void operator()(int64_t row) const {
    const auto sum_at = [&](int64_t column) { return x.at(0, row, column) + residual.at_or(0, 0, row, column); };
    double squares = 0;
    for (int64_t column = 0; column < x.columns; ++column) squares += sum_at(column) * sum_at(column);
    const double root = sqrt(squares / static_cast<double>(x.columns) + epsilon);
    for (int64_t column = 0; column < x.columns; ++column) {
      const double result = sum_at(column) / root * (weight.at(0, 0, column) + weight_offset);
      results.set_code(results.offset(0, row, column), encode(results.number, result));
      if (sums != nullptr) sums[row * x.columns + column] = Range::around(sum_at(column), 0).expected();
    }
  }
};

}  // namespace gs::verify
