// The reference for one destination of a permute. A unit is a run of columns that no segment splits.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

struct Regroup {
  struct Term {
    int64_t source;
    int64_t column;
  };

  const Array* sources;
  const Term* terms;
  const int64_t* first_terms;  // of each unit, and one past the last
  int64_t unit;
  int64_t rows;
  int64_t columns;
  Expected* expected;

  GS_PORTABLE int64_t count() const { return rows * columns; }

  // The order and precision of the sum are part of the operation, so there is one right answer.
  GS_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / columns;
    const int64_t column = index % columns;
    float sum = 0;
    for (int64_t i = first_terms[column / unit]; i < first_terms[column / unit + 1]; ++i) {
      sum += static_cast<float>(sources[terms[i].source].at(0, row, terms[i].column + column % unit));
    }
    expected[index] = {sum, sum};
  }
};

}  // namespace gs::verify
