#pragma once

#include "kernels/args/gemm_operands.h"
#include "runtime/plan/verdict.h"

namespace gs {

inline bool rows_are_aligned(const Matrix& matrix, int64_t rows, int64_t batch, int bytes) {
  if (reinterpret_cast<uintptr_t>(matrix.data) % bytes != 0) return false;
  if (matrix.layout == Layout::kPacked) return batch == 1 || matrix.batch_stride % bytes == 0;
  const int elements = 8 * bytes / bits_of(matrix.format);
  return (rows == 1 || matrix.row_stride % elements == 0) && (batch == 1 || matrix.batch_stride % elements == 0);
}

inline Verdict check_gemv_alignment(const GemmOperands& operands, int x_bytes, int weight_bytes) {
  if (!rows_are_aligned(operands.x, operands.m, operands.batch, x_bytes)) {
    return Verdict::refuse("this GEMV needs every row of x aligned to {} bytes", x_bytes);
  }
  if (!rows_are_aligned(operands.weights, operands.n, operands.batch, weight_bytes)) {
    return Verdict::refuse("this GEMV needs every weight row aligned to {} bytes", weight_bytes);
  }
  return Verdict::accept();
}

}  // namespace gs
