// Peaks that several threads find together.
#pragma once

#include "kernels/quantize/runs.h"

namespace gs {

// Every thread of the block calls it, and gets the answer.
GS_DEVICE float largest_of_block(float own) {
  __shared__ uint32_t of_warp[32];
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t bits = __reduce_max_sync(0xFFFFFFFF, bits_from_float(own));  // magnitudes order as their bits do
  __syncthreads();                                                            // the last call's readers are done
  if (lane == 0) of_warp[threadIdx.x / 32] = bits;
  __syncthreads();
  return float_from_bits(__reduce_max_sync(0xFFFFFFFF, lane < blockDim.x / 32 ? of_warp[lane] : 0));
}

// Eight neighbouring lanes share a block of FP8, and call this together.
GS_DEVICE void store_fp8_block(const QuantizeOperands& operands, const QuantizeRun& values, int64_t row, int64_t run) {
  float peak = values.finite_peak();
  for (int distance = 1; distance < kRunsPerFp8Block; distance *= 2) {
    peak = fmaxf(peak, __shfl_xor_sync(0xFFU << (threadIdx.x & 24), peak, distance));
  }
  const float scale = scale_for_peak(Format::kFp8Block, peak);
  if (run % kRunsPerFp8Block == 0) {
    static_cast<float*>(operands.scales)[run / kRunsPerFp8Block * operands.scale_stride + row] = scale;
  }
  values.store_bytes(1 / scale, OnInfinity::kNan);
}

}  // namespace gs
