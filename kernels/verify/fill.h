#pragma once

#include "kernels/verify/array.h"

namespace gs::verify {

struct Distribution {
  enum class Shape : int32_t { kChoice, kUniform, kBell };
  static constexpr int kChoices = 16;

  Shape shape;
  float centre;
  float spread;  // uniform: half the range; bell: the standard deviation, and no value lies beyond 3.5 of them
  uint32_t codes[2][kChoices];  // to choose from, evenly; one row in eight takes the second list
};

// Seeded data. Padding is left as it is.
struct Fill {
  static constexpr int kRun = 8;

  Array array;
  Distribution distribution;
  uint64_t seed;

  GS_PORTABLE int64_t runs_per_row() const { return (array.columns + kRun - 1) / kRun; }
  GS_PORTABLE int64_t count() const { return array.batch * array.rows * runs_per_row(); }

  GS_PORTABLE uint32_t draw(uint64_t run_bits, int64_t row, int position) const {
    if (distribution.shape == Distribution::Shape::kChoice) {
      return distribution.codes[row % 8 == 5 ? 1 : 0][run_bits >> (4 * position) & 15];
    }
    const uint64_t bits = mix(run_bits, position);
    const auto quarter = [&](int which) { return static_cast<int>(bits >> (16 * which) & 0xFFFF); };
    const double unit = distribution.shape == Distribution::Shape::kUniform
                            ? (quarter(0) - 32767.5) * (1 / 32768.0)
                            : (quarter(0) + quarter(1) + quarter(2) + quarter(3) - 131070) * (1 / 37837.0);
    return encode(array.number, distribution.centre + distribution.spread * unit);
  }

  GS_PORTABLE void operator()(int64_t index) const {
    const Place run = Place::of(index, array.rows, runs_per_row());
    const uint64_t run_bits = mix(seed, index);
    for (int position = 0; position < kRun && run.column * kRun + position < array.columns; ++position) {
      array.set_code(array.offset(run.part, run.row, run.column * kRun + position), draw(run_bits, run.row, position));
    }
  }
};

}  // namespace gs::verify
