#include "kernels/norm/norm_run.h"
#include "runtime/ops/norm/problem.h"

namespace gs {
namespace {

void normalize_row(const NormArgs& args, int64_t row) {
  const QuantizeOperands& rows = args.rows;
  const auto peak_of_runs = [&](int64_t first, int64_t end) {
    float peak = 0;
    for (int64_t run = first; run < end; ++run)
      peak = larger_magnitude(peak, NormRun(args, row, run, Reading::kFirst).peak());
    return peak;
  };
  double squares = 0;
  for (int64_t run = 0; run < rows.runs(); ++run) squares += NormRun(args, row, run, Reading::kFirst).squares();
  const float factor = inverse_rms(args, static_cast<float>(squares));

  const bool has_blocks = rows.output == Format::kFp8Block;
  const bool has_own_scales = has_blocks || rows.has_row_scales();
  const int64_t length = has_blocks ? kRunsPerFp8Block : rows.padded_runs();
  for (int64_t first = 0; first < rows.padded_runs(); first += length) {
    const float scale =
        has_own_scales ? own_scale(rows, peak_of_runs(first, first + length) * factor) : norm_scale(rows, 0);
    if (has_own_scales) static_cast<float*>(rows.scales)[first / length * rows.scale_stride + row] = scale;
    for (int64_t run = first; run < first + length; ++run) {
      NormRun values(args, row, run, Reading::kLast);
      values.times(factor);
      has_blocks ? values.store_bytes(1 / scale, OnInfinity::kNan) : values.store(rows, scale);
    }
  }
}

}  // namespace

void normalize_on_host(Device& device, const NormArgs& args) {
  device.parallel_for(args.rows.padded_rows(), [&](int64_t row) { normalize_row(args, row); });
}

}  // namespace gs
