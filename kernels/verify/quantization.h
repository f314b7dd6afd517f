// The reference for quantisation, as two steps over [rows][columns] values in groups along a row.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

struct Quantization {
  enum class Step : int32_t {
    kScales,     // writes each group's largest magnitude over `largest_code` to `scales`
    kQuotients,  // writes the range of each value over its group's scale, or of the value alone, to `expected`
  };

  Step step;
  Array values;
  int64_t group = 1;
  Array scales = {};
  double largest_code = 1;
  double tolerance = 0;  // relative
  Expected* expected = nullptr;

  GS_PORTABLE int64_t width() const { return step == Step::kScales ? scales.columns : values.columns; }
  GS_PORTABLE int64_t count() const { return values.rows * width(); }

  GS_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / width();
    const int64_t column = index % width();
    if (step == Step::kQuotients) {
      const double quotient = values.at(0, row, column) / scales.at_or(1, 0, row, column / group);
      expected[index] = Range::around(quotient, tolerance * fabs(quotient)).expected();
      return;
    }
    double peak = 0;
    for (int64_t at = column * group; at < (column + 1) * group && at < values.columns; ++at) {
      peak = fmax(peak, fabs(values.at(0, row, at)));
    }
    scales.set_code(scales.offset(0, row, column), encode(scales.number, fmax(peak / largest_code, 0x1p-126)));
  }
};

}  // namespace gs::verify
