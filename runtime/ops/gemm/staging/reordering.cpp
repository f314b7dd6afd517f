#include "runtime/ops/gemm/staging/reordering.h"

#include "runtime/ops/gemm/staging/row_copies.h"

namespace gs {

int64_t Reordering::stride_for(int64_t k) { return round_up(k, 64).value(); }

ReorderJob Reordering::job_shape(int64_t k, int64_t rows, int64_t parts) {
  ReorderJob shape = {};
  shape.out_stride = stride_for(k);
  shape.k = k;
  shape.rows = rows;
  shape.parts = parts;
  return shape;
}

void Reordering::list_step(const ReorderJob& job, Steps& steps) const {
  constexpr double kGatherFactor = 3;  // against a plain copy
  if (job.count() == 0) return;
  const auto cost = [&] {
    return moving_us(kGatherFactor * 2 * kVectorBytes * static_cast<double>(job.count()), device_);
  };
  if (!device_.is_host()) return steps.launch(job_launch(kernel_, job.count(), device_), cost, [&] { return job; });
  const int64_t each = job.out_stride / ReorderJob::kColumns;
  steps.compute(costs_nothing, [&](Device& device) {
    device.parallel_for(job.count() / each, [&](int64_t line) {
      for (int64_t index = line * each; index < (line + 1) * each; ++index) job(index);
    });
  });
}

}  // namespace gs
