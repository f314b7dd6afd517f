#include "runtime/ops/gemm/spec/memory.h"

#include "kernels/formats/scale_layout.h"
#include "runtime/base/checked.h"

namespace gs {
namespace {

Region values_of(const Matrix& matrix, int64_t batch, int64_t rows, int64_t k) {
  if (matrix.layout == Layout::kPacked) return {matrix.data, batch * matrix.batch_stride};
  return Region::of(matrix.data, bits_of(matrix.format), k, {rows, matrix.row_stride}, {batch, matrix.batch_stride});
}

// The block scales, or an array that is laid out as they are.
Region like_scales(const void* data, int bytes, const Matrix& matrix, int64_t batch, ScaleShape shape) {
  if (matrix.scale_layout != ScaleLayout::kLinear) return {data, batch * matrix.scale_batch_stride * bytes};
  return Region::of(data, 8 * bytes, shape.columns, {shape.rows, matrix.scale_stride},
                    {batch, matrix.scale_batch_stride});
}

Region bias_of(const GemmSpec& spec, const Epilogue& epilogue, int64_t rows) {
  return Region::of(epilogue.bias, bits_of(spec.bias_format), epilogue.bias_channel_stride != 0 ? spec.n : 1,
                    {rows, epilogue.bias_token_stride}, {spec.batch, epilogue.bias_batch_stride});
}

}  // namespace

Region region_of(const Factors& factors, int64_t parts, int64_t count) {
  return Region::of(factors.values, 32, factors.step != 0 ? count : 1, {parts, factors.batch_stride});
}

void check_weights_apart(const OverlapCheck& check, const GemmSpec& spec, const Matrix& weights,
                         const MatrixNames& names) {
  check.input(names.data, values_of(weights, spec.batch, spec.n, spec.k));
  if (weights.scales == nullptr) return;
  const ScaleShape shape = weight_scale_shape(spec);
  check.input(names.scales,
              like_scales(weights.scales, traits_of(spec.weights).scale_bytes, weights, spec.batch, shape));
  check.input(names.zeros, like_scales(weights.zeros, 1, weights, spec.batch, shape));
}

void check_operands_apart(OverlapCheck& check, const GemmSpec& spec, const GemmOperands& operands,
                          const OperandSizes& sizes) {
  const Epilogue& epilogue = operands.epilogue;
  const int64_t batch = spec.batch;
  if (spec.output == Format::kFp8Block) {
    const auto [blocks, tokens] = activation_scale_shape(spec.output, operands.m, sizes.out_width);
    check.output("out_scales", Region::of(operands.out_scales, 32, tokens, {blocks, operands.out_scale_stride}));
  } else if (operands.out_scales != nullptr) {
    const int64_t per_row = ceil_div(sizes.out_width, traits_of(spec.output).block);
    check.output("out_scales", {operands.out_scales, batch * scale_count(spec.out_scale_layout, operands.m, per_row)});
  }
  check.output("out", Region::of(epilogue.out, bits_of(spec.output), sizes.out_width, {operands.m, epilogue.out_stride},
                                 {batch, epilogue.out_batch_stride}));
  if (epilogue.bias != epilogue.out) check.input("bias", bias_of(spec, epilogue, sizes.bias_rows));

  const Matrix& x = operands.x;
  check.input("x", values_of(x, sizes.x_parts, sizes.x_rows, spec.k));
  if (x.scales != nullptr) {
    check.input("x_scales", like_scales(x.scales, traits_of(spec.activations).scale_bytes, x, sizes.x_parts,
                                        activation_scale_shape(spec.activations, sizes.x_rows, spec.k)));
  }
  check_weights_apart(check, spec, operands.weights, kWeightNames);

  check.input(has_epilogue_scales(spec.weights) ? "weight_scales" : "channel_scales",
              region_of(epilogue.channel_scales, batch, spec.n));
  check.input(has_epilogue_scales(spec.activations) ? "x_scales" : "token_scales",
              region_of(epilogue.token_scales, sizes.x_parts, sizes.x_rows));
  check.input("input_order", Region::array(operands.input_order, batch * spec.k));
  check.input("alpha", region_of(epilogue.alpha, batch, 1));
  check.input("beta", Region::array(epilogue.beta));
  check.input("out_scale", Region::array(epilogue.out_scale, sizes.out_scales));
}

}  // namespace gs
