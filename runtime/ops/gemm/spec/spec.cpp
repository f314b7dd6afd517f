#include "runtime/ops/gemm/spec/spec.h"

#include <algorithm>

#include "kernels/args/packed_layout.h"
#include "runtime/base/checked.h"

namespace gs {

int64_t block_length(const GemmSpec& spec) {
  if (!has_groups(spec.weights)) return traits_of(spec.weights).block;
  return spec.group_size > 0 ? spec.group_size : round_up(std::max<int64_t>(spec.k, 1), 64).value();
}

ScaleShape weight_scale_shape(const GemmSpec& spec) {
  const int64_t block = block_length(spec);
  const bool is_square = traits_of(spec.weights).scaling == Scaling::kBlock;
  return {is_square ? ceil_div(spec.n, block) : spec.n, ceil_div(spec.k, block)};
}

double bytes_per_weight(const GemmSpec& spec) {
  if (spec.is_lossless()) return double{kLosslessBlockBytes} / (kPackedRows * kPackedK);
  return bytes_per_value(spec.weights, block_length(spec), spec.zero_points);
}

}  // namespace gs
