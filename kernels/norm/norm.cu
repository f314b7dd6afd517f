// Residual add, RMSNorm and quantising. A block takes a row, and a thread keeps its first 16 values in registers.
#include "kernels/norm/norm_run.h"
#include "kernels/primitives/pdl.h"
#include "kernels/quantize/block_peaks.h"

namespace gs {

GS_DEVICE float sum_of_warp(float own) {
  for (int distance = 16; distance > 0; distance /= 2) own += __shfl_xor_sync(~0U, own, distance);
  return own;
}

// Gives every thread the block's sum and peak, behind one barrier. Rows take turns with two sets of slots.
GS_DEVICE void reduce_row(int turn, float& squares, float& peak) {
  __shared__ float2 of_warp[2][kNormMaxThreads / 32];
  const auto warp_peak = [](float own) { return float_from_bits(__reduce_max_sync(~0U, bits_from_float(own))); };
  const uint32_t lane = threadIdx.x % 32;
  const float2 own = {sum_of_warp(squares), warp_peak(peak)};
  if (lane == 0) of_warp[turn][threadIdx.x / 32] = own;
  __syncthreads();
  const float2 theirs = lane < blockDim.x / 32 ? of_warp[turn][lane] : float2{0, 0};
  squares = sum_of_warp(theirs.x);
  peak = warp_peak(theirs.y);
}

GS_DEVICE void normalize_row(const NormArgs& args, int64_t row, int turn) {
  const QuantizeOperands& rows = args.rows;
  const auto runs = static_cast<int>(rows.padded_runs());
  const auto peak_of = [&](const NormRun& values) { return rows.has_row_scales() ? values.peak() : 0; };
  NormRun first(args, row, threadIdx.x, Reading::kLast);
  float squares = first.squares();
  float peak = peak_of(first);
  for (int run = threadIdx.x + blockDim.x; run < runs; run += blockDim.x) {
    const NormRun values(args, row, run, Reading::kFirst);
    squares += values.squares();
    peak = larger_magnitude(peak, peak_of(values));
  }
  reduce_row(turn, squares, peak);

  const float factor = inverse_rms(args, squares);
  const float scale = norm_scale(rows, peak * factor);
  if (rows.has_row_scales() && threadIdx.x == 0) static_cast<float*>(rows.scales)[row] = scale;
  const auto store = [&](NormRun& values, int run) {
    values.times(factor);
    rows.output == Format::kFp8Block ? store_fp8_block(rows, values, row, run) : values.store(rows, scale);
  };
  if (threadIdx.x < runs) store(first, threadIdx.x);
  for (int run = threadIdx.x + blockDim.x; run < runs; run += blockDim.x) {
    NormRun values(args, row, run, Reading::kLast);
    store(values, run);
  }
}

// The formats as constants, which leave only their own code.
GS_DEVICE NormArgs with_known_formats(NormArgs args) {
  args.rows.input = Format::GS_INPUT;
  args.rows.output = Format::GS_OUTPUT;
  if (args.rows.output != Format::kNvfp4) args.rows.scale_layout = ScaleLayout::kLinear;
  args.rows.form = CodeForm::kPlain;
  return args;
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kNormMaxThreads, 1)
    GS_ENTRY(const __grid_constant__ gs::NormArgs given) {
  using namespace gs;
  // First of all, so that the product after this loads its weights meanwhile.
  ptx::pdl_launch_dependents();
  const NormArgs args = with_known_formats(given);
  const int64_t column = int64_t{threadIdx.x} * kQuantizeRun;
  if (column < args.rows.k) ptx::prefetch_l2(static_cast<const uint16_t*>(args.weight) + column);
  ptx::pdl_wait();
  int turn = 0;
  for (int64_t row = blockIdx.x; row < args.rows.padded_rows(); row += gridDim.x, turn ^= 1)
    normalize_row(args, row, turn);
}
