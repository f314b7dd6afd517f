// Act-order's copy of x as a step of any tactic.
#pragma once

#include "kernels/staging/reorder_job.h"
#include "runtime/tactic/problem.h"

namespace gs {

class Reordering {
 public:
  explicit Reordering(const Target& target) : kernel_(target.catalog.find("reorder")), device_(target.device) {}

  const Kernel* kernel() const { return device_.is_host() ? nullptr : kernel_; }

  // The row stride of a copy.
  static int64_t stride_for(int64_t k);

  // A job with only its sizes, which is all that planning reads.
  static ReorderJob job_shape(int64_t k, int64_t rows, int64_t parts = 1);

  void list_step(const ReorderJob& job, Steps& steps) const;

 private:
  const Kernel* kernel_;
  const DeviceDescription& device_;
};

}  // namespace gs
