#include <algorithm>

#include "kernels/quantize/runs.h"
#include "runtime/ops/quantize/step.h"

namespace gs {
namespace {

float peak_of_runs(const QuantizeOperands& operands, int64_t row, int64_t first, int64_t end) {
  float peak = 0;
  for (int64_t run = first; run < end; ++run) peak = larger_magnitude(peak, QuantizeRun(operands, 0, row, run).peak());
  return peak;
}

// With a scale per row or per block.
void quantize_row_in_groups(const QuantizeOperands& operands, int64_t row) {
  const int64_t length = operands.has_row_scales() ? operands.runs() : kRunsPerFp8Block;
  for (int64_t first = 0; first < operands.runs(); first += length) {
    const float scale = own_scale(operands, peak_of_runs(operands, row, first, first + length));
    static_cast<float*>(operands.scales)[first / length * operands.scale_stride + row] = scale;
    for (int64_t run = first; run < first + length; ++run)
      QuantizeRun(operands, 0, row, run).store_bytes(1 / scale, OnInfinity::kNan);
  }
}

}  // namespace

void quantize_on_host(Device& device, const QuantizeOperands& operands, bool dynamic) {
  if (operands.has_row_scales() || operands.output == Format::kFp8Block) {
    return device.parallel_for(operands.m, [&](int64_t row) { quantize_row_in_groups(operands, row); });
  }
  if (dynamic) {
    float peak = 0;
    for (int64_t row = 0; row < operands.m; ++row)
      peak = std::max(peak, peak_of_runs(operands, row, 0, operands.runs()));
    *operands.tensor_scale = scale_for_peak(operands.output, peak);
  }
  const float inverse = operands.tensor_scale == nullptr ? 1 : 1 / *operands.tensor_scale;
  const int64_t rows = operands.padded_rows();
  device.parallel_for(operands.batch * rows, [&](int64_t line) {
    for (int64_t run = 0; run < operands.padded_runs(); ++run) {
      QuantizeRun(operands, line / rows, line % rows, run).store_under_tensor_scale(inverse, dynamic);
    }
  });
}

}  // namespace gs
