// The realigning copy as a step of any tactic.
#pragma once

#include "kernels/staging/realign_job.h"
#include "runtime/tactic/steps.h"

namespace gs {

// [parts][rows][row_bytes], and what zeros make of a row in the destination: whole, aligned vectors.
struct CopyShape {
  int64_t parts = 1;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  int64_t padded_row_bytes = 0;
  bool interleaves = false;
};

// The copies of one launch.
class RowCopies {
 public:
  void add(const RowArray<const uint8_t>& from, const RowArray<uint8_t>& to, const CopyShape& shape);

  // Lists nothing if nothing was added.
  Verdict list_step(const Kernel* kernel, const DeviceDescription& device, Steps& steps) const;

 private:
  RealignJob job_ = {};
  double moved_bytes_ = 0;
  bool is_too_large_ = false;
};

// A launch of a job with `indices`, within the device's limits.
Launch job_launch(const Kernel* kernel, Size indices, const DeviceDescription& device);

// Of a kernel that only reads and writes this much.
double moving_us(double bytes, const DeviceDescription& device);

}  // namespace gs
