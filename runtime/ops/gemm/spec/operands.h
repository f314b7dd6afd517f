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

// What a caller names a plain matrix's arguments, for messages.
struct MatrixNames {
  const char* data;
  const char* scales;
  const char* zeros;
  const char* row_stride;
  const char* batch_stride;
  const char* scale_stride;
};

constexpr MatrixNames kWeightNames = {"weights",       "weight_scales",       "weight_zeros",
                                      "weight_stride", "weight_batch_stride", "weight_scale_stride"};

// `given` has the caller's pointers and strides. Returns them checked, with the rest filled in.
Matrix plain_weights(const GemmSpec& spec, const Matrix& given, const MatrixNames& names);

Matrix packed_weights(const GemmSpec& spec, const void* data);

const int32_t* checked_input_order(const GemmSpec& spec, const char* name, const int32_t* order);

// What the problem itself says of the epilogue: no pointers and no strides.
Epilogue bare_epilogue(const GemmSpec& spec);

inline PackedLayout packed_layout_of(const GemmSpec& spec) {
  return {PackedFormat::of(spec.weights, spec.activations, spec.group_size, spec.zero_points, spec.has_fp16_scales()),
          RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order), spec.k};
}

}  // namespace gs
