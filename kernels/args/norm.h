// The parameter of the norm kernel. gemmsmith/norm.h says what these mean, and strides count elements.
#pragma once

#include "kernels/args/quantize.h"

namespace gs {

constexpr int kNormMaxThreads = 768;  // which leaves each 80 registers

struct NormArgs {
  QuantizeOperands rows;  // x and the output, which here may have 16 bits too
  const void* residual;   // null for none
  void* residual_out;
  int64_t residual_stride;
  int64_t residual_out_stride;
  const void* weight;
  float weight_offset;  // 1 in Gemma's form
  float epsilon;
};

}  // namespace gs
