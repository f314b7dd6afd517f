// The dense epilogue, seen from one sorted row: shared by the generic kernel and the host backend.
#pragma once

#include "kernels/args/grouped.h"
#include "kernels/epilogue/epilogue_math.h"

namespace gs {

// As finish_output. `x_row` is what `x_rows` maps the row to.
GS_PORTABLE void finish_grouped_output(const GroupedProduct& product, const RowOrder& rows, int32_t expert, int32_t row,
                                       int32_t x_row, int64_t channel, float first, float second) {
  Epilogue epilogue = product.dense.epilogue;
  float token_scale = 1;
  if (x_row >= 0)
    token_scale = factor_at(epilogue.token_scales, 0, x_row) * factor_at({product.x_weights, 0, 1}, 0, x_row);
  epilogue.token_scales = {};
  const int32_t bias_row = epilogue.bias_token_stride != 0 ? product.bias_rows.at(row) : 0;
  if (bias_row < 0) epilogue.bias = nullptr;
  if (epilogue.out_scale != nullptr) epilogue.out_scale += expert;

  const auto scaled = [&](int half, float sum) {
    const bool is_gate = product.gate_scales != nullptr && (half == 1) == (epilogue.gate_order == GateOrder::kLast);
    epilogue.alpha.values = is_gate ? product.gate_scales : product.dense.epilogue.alpha.values;
    return scale_and_bias(epilogue, expert, bias_row, rows.row_of(channel, half), sum * token_scale);
  };
  first = scaled(0, first);
  if (rows.gated) second = scaled(1, second);
  store_output(epilogue, 0, row, channel,
               rows.gated ? activate_pair(epilogue, epilogue.nonlinearity, first, second)
                          : activate(epilogue, epilogue.nonlinearity, first));
}

}  // namespace gs
