// Single elements of a product's operands in any format, layout, stride and alignment, with their block scales.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/formats/packed.h"
#include "kernels/formats/scale_layout.h"

namespace gs {

GS_PORTABLE PackedLayout packed_layout_of(const GemmOperands& operands) {
  const Matrix& weights = operands.weights;
  return {PackedFormat::of(weights.format, operands.x.format, weights.group_size, weights.has_zero_points != 0,
                           weights.has_fp16_scales != 0),
          RowOrder::of(operands.n, operands.epilogue.nonlinearity, operands.epilogue.gate_order), operands.k};
}

// `scale_type` is the format of INT4's scales. For tiled scale layouts, `scale_stride` is the number a row has.
GS_PORTABLE float plain_four_bit_value(const Matrix& matrix, Format scale_type, int64_t batch, int64_t row, int64_t k) {
  const int64_t index = batch * matrix.batch_stride + row * matrix.row_stride + k;
  const uint32_t code = static_cast<const uint8_t*>(matrix.data)[index >> 1] >> ((index & 1) * 4) & 15;
  int64_t group = matrix.format == Format::kNvfp4 ? k >> 4 : k >> 5;
  if (matrix.format == Format::kInt4) group = k / matrix.group_size;
  const int64_t at =
      batch * matrix.scale_batch_stride + scale_offset(matrix.scale_layout, row, group, matrix.scale_stride);
  if (matrix.format == Format::kInt4) {
    const int zero = matrix.has_zero_points != 0 ? matrix.zeros[at] : 8;
    return static_cast<float>(static_cast<int>(code) - zero) * load_as_float(matrix.scales, scale_type, at);
  }
  const uint8_t scale = static_cast<const uint8_t*>(matrix.scales)[at];
  return e2m1_to_float(code) * (matrix.format == Format::kNvfp4 ? e4m3_to_float(scale) : e8m0_to_float(scale));
}

GS_PORTABLE float unscaled_value(const Matrix& matrix, int64_t batch, int64_t row, int64_t k) {
  const int64_t index = batch * matrix.batch_stride + row * matrix.row_stride + k;
  if (is_int8(matrix.format)) return static_cast<const int8_t*>(matrix.data)[index];
  return load_as_float(matrix.data, matrix.format, index);
}

GS_PORTABLE const float* fp32_scales(const Matrix& matrix, int64_t batch) {
  return static_cast<const float*>(matrix.scales) + batch * matrix.scale_batch_stride;
}

GS_PORTABLE float activation_value(const Matrix& x, int64_t batch, int64_t token, int64_t k) {
  if (is_four_bit(x.format)) return plain_four_bit_value(x, Format::kBf16, batch, token, k);
  const float value = unscaled_value(x, batch, token, k);
  return x.format == Format::kFp8Block ? value * fp32_scales(x, batch)[(k >> 7) * x.scale_stride + token] : value;
}

// `packed` is packed_layout_of the operands; plain weights use only its scale_type.
GS_PORTABLE float weight_value(const Matrix& weights, const PackedLayout& packed, int64_t batch, int64_t row,
                               int64_t k) {
  if (weights.layout == Layout::kPacked) {
    return packed_weight(packed, static_cast<const uint8_t*>(weights.data) + batch * weights.batch_stride, row, k);
  }
  if (is_four_bit(weights.format)) return plain_four_bit_value(weights, packed.format.scale_type(), batch, row, k);
  const float value = unscaled_value(weights, batch, row, k);
  if (weights.scales == nullptr) return value;
  if (weights.format == Format::kMxfp8) {
    const int64_t at = scale_offset(weights.scale_layout, row, k >> 5, weights.scale_stride);
    return value * e8m0_to_float(static_cast<const uint8_t*>(weights.scales)[batch * weights.scale_batch_stride + at]);
  }
  const bool is_square = weights.format == Format::kFp8Block;
  return value * fp32_scales(weights, batch)[is_square ? (row >> 7) * weights.scale_stride + (k >> 7)
                                                       : row * weights.scale_stride + k / weights.group_size];
}

}  // namespace gs
