// Sums and positions within a warp and a block. Blocks are whole warps along x.
#pragma once

#include "kernels/args/portable.h"

namespace gs {

constexpr int kLanes = 32;
constexpr uint32_t kWholeWarp = 0xFFFFFFFF;

GS_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kLanes); }
GS_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / kLanes); }
GS_DEVICE int warp_count() { return static_cast<int>(blockDim.x / kLanes); }

GS_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

struct Prefix {
  int64_t before;  // the sum over the threads before this one
  int64_t total;
};

// Every thread of the block calls this. A barrier must lie between two calls.
GS_DEVICE Prefix block_prefix(int64_t value) {
  __shared__ int64_t warp_totals[kLanes];
  int64_t running = value;
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    const int64_t lower = __shfl_up_sync(kWholeWarp, running, step);
    if (lane_index() >= step) running += lower;
  }
  if (lane_index() == kLanes - 1) warp_totals[warp_index()] = running;
  __syncthreads();
  Prefix prefix = {running - value, 0};
#pragma unroll 4
  for (int warp = 0; warp < warp_count(); ++warp) {
    prefix.total += warp_totals[warp];
    if (warp < warp_index()) prefix.before += warp_totals[warp];
  }
  return prefix;
}

}  // namespace gs
