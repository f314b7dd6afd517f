// Quantises activations to FP8 or NVFP4, on any grid of whole warps. A thread takes 16 values at a time.
#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"
#include "kernels/quantize/runs.h"

namespace gs {

// Every thread of the block calls it, and gets the answer.
GS_DEVICE float largest_of_block(float own) {
  __shared__ uint32_t of_warp[kQuantizeMaxThreads / 32];
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t bits = __reduce_max_sync(0xFFFFFFFF, bits_from_float(own));  // magnitudes order as their bits do
  __syncthreads();                                                            // the last call's readers are done
  if (lane == 0) of_warp[threadIdx.x / 32] = bits;
  __syncthreads();
  return float_from_bits(__reduce_max_sync(0xFFFFFFFF, lane < blockDim.x / 32 ? of_warp[lane] : 0));
}

template <class Body>
GS_DEVICE void for_each_run(const QuantizeOperands& operands, const Body& body) {
  const int64_t rows = operands.padded_rows();
  const int64_t runs = operands.padded_runs();
  for_each_index(operands.batch * rows * runs, [&](int64_t index) {
    const int64_t line = index / runs;
    const int64_t part = operands.batch == 1 ? 0 : line / rows;
    body(QuantizeRun(operands, part, line - part * rows, index - line * runs), line, index - line * runs);
  });
}

GS_DEVICE void find_peaks(const QuantizeArgs& args) {
  float peak = 0;
  for_each_run(args.operands,
               [&](const QuantizeRun& values, int64_t, int64_t) { peak = fmaxf(peak, values.finite_peak()); });
  peak = largest_of_block(peak);
  if (threadIdx.x == 0) args.peaks[blockIdx.x] = peak;
}

GS_DEVICE float tensor_scale(const QuantizeArgs& args) {
  const QuantizeOperands& operands = args.operands;
  if (args.peaks == nullptr) return operands.tensor_scale == nullptr ? 1 : *operands.tensor_scale;
  float peak = 0;
  for (int i = threadIdx.x; i < args.peak_count; i += blockDim.x) peak = fmaxf(peak, args.peaks[i]);
  const float scale = scale_for_peak(operands.output, largest_of_block(peak));
  if (blockIdx.x == 0 && threadIdx.x == 0) *operands.tensor_scale = scale;
  return scale;
}

GS_DEVICE void quantize_tensor(const QuantizeArgs& args) {
  const float inverse = 1 / tensor_scale(args);
  for_each_run(args.operands, [&](const QuantizeRun& values, int64_t, int64_t) {
    values.store_under_tensor_scale(inverse, args.peaks != nullptr);
  });
}

// Eight neighbouring lanes share a block, and enter the loop together.
GS_DEVICE void quantize_blocks(const QuantizeOperands& operands) {
  for_each_run(operands, [&](const QuantizeRun& values, int64_t row, int64_t run) {
    float peak = values.finite_peak();
    for (int distance = 1; distance < kRunsPerFp8Block; distance *= 2) {
      peak = fmaxf(peak, __shfl_xor_sync(0xFFU << (threadIdx.x & 24), peak, distance));
    }
    const float scale = scale_for_peak(operands.output, peak);
    if (run % kRunsPerFp8Block == 0) {
      static_cast<float*>(operands.scales)[run / kRunsPerFp8Block * operands.scale_stride + row] = scale;
    }
    values.store_fp8(1 / scale, OnInfinity::kNan);
  });
}

// A block takes a row. Each thread keeps its first run, and reads any others twice, the second time from the L1 cache.
GS_DEVICE void quantize_rows(const QuantizeOperands& operands) {
  for (int64_t row = blockIdx.x; row < operands.m; row += gridDim.x) {
    const QuantizeRun first(operands, 0, row, threadIdx.x);
    float peak = first.finite_peak();
    for (int64_t run = threadIdx.x + blockDim.x; run < operands.runs(); run += blockDim.x) {
      peak = fmaxf(peak, QuantizeRun(operands, 0, row, run).finite_peak());
    }
    const float scale = scale_for_peak(operands.output, largest_of_block(peak));
    if (threadIdx.x == 0) static_cast<float*>(operands.scales)[row] = scale;
    const float inverse = 1 / scale;
    first.store_fp8(inverse, OnInfinity::kNan);
    for (int64_t run = threadIdx.x + blockDim.x; run < operands.runs(); run += blockDim.x) {
      QuantizeRun(operands, 0, row, run).store_fp8(inverse, OnInfinity::kNan);
    }
  }
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kQuantizeMaxThreads, 1)
    GS_ENTRY(const __grid_constant__ gs::QuantizeArgs args) {
  using namespace gs;
  if (args.trigger_after_wait == 0) ptx::pdl_launch_dependents();  // a product may fetch constant weights meanwhile
  ptx::pdl_wait();
  ptx::pdl_launch_dependents();
  if (args.finds_peaks != 0) return find_peaks(args);
  if (args.operands.output == Format::kFp8Row) return quantize_rows(args.operands);
  if (args.operands.output == Format::kFp8Block) return quantize_blocks(args.operands);
  quantize_tensor(args);
}
