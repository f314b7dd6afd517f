#include "runtime/ops/gemm/staging/row_copies.h"

#include "kernels/primitives/grid_stride.h"
#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/plan/grid_stride.h"

namespace gs {

void RowCopies::add(const RowArray<const uint8_t>& from, const RowArray<uint8_t>& to, const CopyShape& shape) {
  constexpr int64_t kMostInt = (int64_t{1} << 31) - 2 * int64_t{RealignJob::kRunChunks};
  const Size row_chunks = shape.padded_row_bytes / kVectorBytes;
  const Size chunks = row_chunks * shape.rows * shape.parts;
  is_too_large_ |= chunks > kMostInt || shape.padded_row_bytes > kMostInt;
  if (is_too_large_ || chunks == 0) return;

  const int64_t extent = (shape.parts - 1) * from.part_stride + (shape.rows - 1) * from.row_stride + shape.row_bytes;
  job_.copies[job_.copy_count++] = {.from = from,
                                    .to = to,
                                    .from_end = bytes_after(from.data, extent),
                                    .row_bytes = static_cast<int32_t>(shape.row_bytes),
                                    .rows = Divisor::of(shape.rows),
                                    .row_chunks = Divisor::of(row_chunks.value()),
                                    .chunks = static_cast<int32_t>(chunks.value()),
                                    .first_run = job_.runs,
                                    .interleaves = shape.interleaves ? 1 : 0};
  job_.runs += static_cast<int32_t>(ceil_div(chunks.value(), RealignJob::kRunChunks));
  moved_bytes_ += 2.0 * kVectorBytes * static_cast<double>(chunks.value());
}

Verdict RowCopies::list_step(const Kernel* kernel, const DeviceDescription& device, Steps& steps) const {
  if (is_too_large_) return Verdict::refuse("an array is too large for the 32-bit indices of the realigning copy");
  if (job_.copy_count == 0) return Verdict::accept();
  steps.launch(
      job_launch(kernel, job_.count(), device), [&] { return moving_us(moved_bytes_, device); }, [&] { return job_; });
  return Verdict::accept();
}

Launch job_launch(const Kernel* kernel, Size indices, const DeviceDescription& device) {
  const int threads = threads_within_limits(kJobThreads, 32, device.limits);
  return {
      .kernel = kernel, .grid = {capped_grid(ceil_div(indices, threads), threads, device.limits)}, .block = {threads}};
}

double moving_us(double bytes, const DeviceDescription& device) {
  constexpr double kStepUs = 2;
  return kStepUs + 1.1 * bytes / device.usable_bytes_per_us;
}

}  // namespace gs
