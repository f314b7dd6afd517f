#pragma once

#include "gemmsmith/gemm.h"
#include "kernels/args/gemm_operands.h"
#include "kernels/args/packed_layout.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/gemm/spec/spec.h"

namespace gs {

// Validates one call and resolves its defaults. `args.m` is at least 1 and has passed the problem's check_m.
// Allocates only to throw bad input.
GemmOperands gemm_operands(const GemmSpec& spec, const gemmsmith_gemm_args& args);

// Of x or the weights, without their scales.
ByteRows memory_of(const GemmSpec& spec, const Matrix& matrix, int64_t rows);

// What a grouped product does not take from its dense one.
struct OperandSizes {
  int64_t x_rows;
  int64_t bias_rows;
  int64_t out_width;
};

void check_output_apart(const GemmSpec& spec, const GemmOperands& operands, const OperandSizes& sizes);

// What a caller names a plain matrix's arguments, for messages.
struct MatrixNames {
  const char* data;
  const char* scales;
  const char* zeros;
  const char* row_stride;
  const char* batch_stride;
  const char* scale_stride;
};

// `given` has the caller's pointers and strides. Returns them checked, with the rest filled in.
Matrix plain_weights(const GemmSpec& spec, const Matrix& given, const MatrixNames& names);

Matrix packed_weights(const GemmSpec& spec, const void* data);

// What the problem itself says of the epilogue: no pointers and no strides.
Epilogue bare_epilogue(const GemmSpec& spec);

inline PackedLayout packed_layout_of(const GemmSpec& spec) {
  return {PackedFormat::of(spec.weights, spec.activations, spec.group_size, spec.zero_points),
          RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order), spec.k};
}

}  // namespace gs
