// Where a row of a plain matrix and its block scales start.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/formats/scale_layout.h"

namespace gs {

template <int kBits>
GS_DEVICE const uint8_t* row_start(const Matrix& matrix, int64_t batch, int64_t row) {
  const int64_t element = batch * matrix.batch_stride + row * matrix.row_stride;
  return static_cast<const uint8_t*>(matrix.data) + (kBits == 4 ? element >> 1 : element * (kBits / 8));
}

// A row's scale in any layout is at the sum of these two.
GS_DEVICE int64_t scale_row_offset(const Matrix& matrix, int64_t batch, int64_t row) {
  return batch * matrix.scale_batch_stride + scale_offset(matrix.scale_layout, row, 0, matrix.scale_stride);
}

GS_DEVICE int64_t scale_column_offset(const Matrix& matrix, uint32_t column) {
  const auto between_quads = static_cast<uint32_t>(scale_offset(matrix.scale_layout, 0, 4, 0));
  return static_cast<int64_t>(uint64_t{column / 4} * between_quads + column % 4);
}

}  // namespace gs
