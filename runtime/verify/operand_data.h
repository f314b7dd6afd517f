// Test data for products, and the tolerance that goes with it.
#pragma once

#include <cstdint>

#include "runtime/verify/verifier.h"

namespace gs::verify {

struct OperandRequest {
  FixtureKind kind = FixtureKind::kRandom;
  Format format = Format::kBf16;
  bool is_weights = false;
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t k = 0;
  double magnitude = 1;     // roughly the root mean square of the values, scales applied
  bool pad_values = false;  // poison between rows, and between the parts of a batch
  bool pad_scales = false;  // poison between the rows of block scales
  ScaleLayout scale_layout = ScaleLayout::kLinear;
  int64_t group_size = 0;  // -1 for whole rows
  bool zero_points = false;
  Format scale_format = Format::kBf16;  // INT4
};

struct OperandData {
  Operand operand;
  double global_scale = 1;  // NVFP4: what the caller still has to multiply by to reach the magnitude
};

// Laid out as gemmsmith/gemm.h describes plain operands. Exact data are small integers under power-of-two scales, so
// that a sum of their products is exact in FP32 in any order, and within any 128 terms fits FP8's accumulator.
OperandData make_operand(Verifier& verifier, const OperandRequest& request);

// For act-order: a shuffle of K's columns for each part.
const int32_t* make_column_orders(Verifier& verifier, int64_t parts, int64_t k, uint64_t seed);

// Distinct FP32 factors near `magnitude`: powers of two for exact data.
Array make_factors(Verifier& verifier, FixtureKind kind, int64_t batch, int64_t count, double magnitude);

// Values near `magnitude` to add to a sum: small multiples of a power of two for exact data.
Array make_terms(Verifier& verifier, FixtureKind kind, const ArrayShape& shape, double magnitude);

// For Product::sum_tolerance with random data. docs/gemm.md derives it.
double sum_tolerance(int64_t k, Format weights, Format activations);

}  // namespace gs::verify
