// The memory that a product reads and writes, for the overlap check.
#pragma once

#include "runtime/ops/common/overlap.h"
#include "runtime/ops/gemm/spec/operands.h"

namespace gs {

// The values, scales and zero points of `spec`'s weights, but for scales that the epilogue applies.
void check_weights_apart(const OverlapCheck& check, const GemmSpec& spec, const Matrix& weights,
                         const MatrixNames& names);

// One factor for each of `parts`, or `count` of them.
Region region_of(const Factors& factors, int64_t parts, int64_t count);

// What a grouped product does not take from its dense one.
struct OperandSizes {
  int64_t x_parts;
  int64_t x_rows;
  int64_t bias_rows;
  int64_t out_width;
  int64_t out_scales;
};

// Adds the product's outputs to `check`, and checks its inputs.
void check_operands_apart(OverlapCheck& check, const GemmSpec& spec, const GemmOperands& operands,
                          const OperandSizes& sizes);

}  // namespace gs
