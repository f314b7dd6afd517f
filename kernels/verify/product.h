// The reference for a matrix product and its epilogue: all but the order in which a device walks it.
#pragma once

#include "kernels/verify/array.h"
#include "kernels/verify/range.h"

namespace gs::verify {

// A K-major matrix in any format: (value - zero) * scale, with a scale and a zero per block.
struct Operand {
  static constexpr int64_t kWhole = int64_t{1} << 62;

  Array values = {};
  Array scales = {};  // absent: 1
  Array zeros = {};   // absent: 8 for unsigned codes, otherwise 0
  int64_t block_rows = 1;
  int64_t block_k = kWhole;  // a multiple of kRunLimit
  // If not null, row i of the product is this row of the matrix.
  const int32_t* row_map = nullptr;
  // Likewise for columns, by part. The matrix then has no blocks.
  const int32_t* column_map = nullptr;

  static constexpr int kRunLimit = 16;

  // The values from `k` on, which `kCount` divides; zeros past the end of the row.
  template <int kCount>
  GS_PORTABLE void read_run(int64_t part, int64_t row, int64_t k, double* run) const {
    static_assert(kRunLimit % kCount == 0, "a run must lie within one block");
    for (int i = 0; i < kCount; ++i) run[i] = 0;
    if (k >= values.columns) return;
    if (row_map != nullptr) row = row_map[row];
    const int64_t start = values.offset(part, row, k);
    if (k + kCount > values.columns || column_map != nullptr || !values.read_quickly<kCount>(start, run)) {
      const int32_t* columns = column_map != nullptr ? column_map + part * values.columns + k : nullptr;
      for (int i = 0; i < kCount; ++i) {
        if (k + i >= values.columns) continue;
        run[i] =
            decode(values.number, values.code_at(start + (columns != nullptr ? columns[i] - static_cast<int>(k) : i)));
      }
    }
    const int64_t block_row = block_rows == 1 ? row : row / block_rows;
    const int64_t block = block_k == kWhole ? 0 : k / block_k;
    const double scale = scales.at_or(1, part, block_row, block);
    const double zero = zeros.at_or(values.number == Number::kUint4 ? 8 : 0, part, block_row, block);
    for (int i = 0; i < kCount; ++i) {
      if (k + i < values.columns) run[i] = (run[i] - zero) * scale;
    }
  }
};

struct Sum {
  double value;
  double squares;  // of its terms
};

// Up to a tile of tokens, and the part of the batch that they belong to.
struct TokenSpan {
  int64_t part;
  int64_t first;
  int64_t end;
};

struct Product {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;  // weight rows
  int64_t k = 0;
  Operand x = {};
  Operand weights = {};

  // Each is read at (batch, token, weight row), and may be absent.
  Array alpha = {};
  Array gate_alpha = {};  // in place of alpha for the gates
  Array channel_scales = {};
  Array token_scales = {};  // follows x's row map
  Array beta = {};
  Array bias = {};
  Array out_scale = {};
  Activation activation = {};
  GateOrder gate_order = GateOrder::kFirst;

  // A right sum is within this many times the root of `squares`. At 0 the data make the linear part exact.
  double sum_tolerance = 0;
  Expected* expected = nullptr;  // [batch][m][outputs]

  // A grouped product: the parts share the m tokens out among them, and `expected` is [m][outputs].
  const TokenSpan* spans = nullptr;
  int64_t span_count = 0;
  const int32_t* bias_row_map = nullptr;
  int64_t rows_between_halves = 0;  // padding, when gated

  GS_PORTABLE bool gated() const { return is_gated(activation.nonlinearity); }

  // Drivers walk the weight rows in pairs of slots. Gated, a pair is one output's gate and then its up.
  GS_PORTABLE int64_t row_in_slot(int64_t slot) const {
    if (!gated() || gate_order == GateOrder::kInterleaved) return slot;
    const bool in_first_half = (slot % 2 == 0) == (gate_order == GateOrder::kFirst);
    return slot / 2 + (in_first_half ? 0 : n / 2 + rows_between_halves);
  }

  GS_PORTABLE Range linear_part(int64_t part, int64_t token, int64_t slot, const Sum& sum) const {
    const int64_t row = row_in_slot(slot);
    const auto factor = [&](const Array& array) { return array.at_or(1, part, token, row); };
    const auto mapped = [&](const int32_t* map) { return map != nullptr ? map[token] : token; };
    const double scale = factor(gate_alpha.data != nullptr && slot % 2 == 0 ? gate_alpha : alpha) *
                         factor(channel_scales) * token_scales.at_or(1, part, mapped(x.row_map), row);
    const Range scaled = Range::around(sum.value, sum_tolerance * sqrt(sum.squares)).times(scale);
    double term = factor(beta);
    if (term != 0) term *= bias.at_or(0, part, mapped(bias_row_map), row);
    if (sum_tolerance == 0) return Range::around(static_cast<float>(scaled.low + term), 0);
    return scaled.plus(term).widened(kEpilogueRounding * (scaled.largest() + fabs(term)));
  }

  // Stores what is expected of the even `slot` and the one after it, if there is one.
  GS_PORTABLE void finish_pair(int64_t part, int64_t token, int64_t slot, const Sum& first, const Sum& second) const {
    const double scale = out_scale.at_or(1, part, token, 0);
    const int64_t index = ((spans != nullptr ? 0 : part * m) + token) * n + slot;
    const Range left = linear_part(part, token, slot, first);
    if (!gated()) expected[index] = activation.of_single(left).times(scale).expected();
    if (slot + 1 == n) return;
    const Range right = linear_part(part, token, slot + 1, second);
    const Range result = gated() ? activation.of_pair(left, right) : activation.of_single(right);
    expected[gated() ? index / 2 : index + 1] = result.times(scale).expected();
  }
};

}  // namespace gs::verify
