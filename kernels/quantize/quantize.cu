// Quantises activations to FP8, INT8 or NVFP4, on any grid of whole warps. A thread takes 16 values at a time.
#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"
#include "kernels/quantize/block_peaks.h"

namespace gs {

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

GS_DEVICE void quantize_blocks(const QuantizeOperands& operands) {
  for_each_run(operands, [&](const QuantizeRun& values, int64_t row, int64_t run) {
    store_fp8_block(operands, values, row, run);
  });
}

// Each thread keeps its first run, and reads any others twice, the second time from the L1 cache.
GS_DEVICE void quantize_any_row(const QuantizeOperands& operands, int64_t row) {
  const QuantizeRun first(operands, 0, row, threadIdx.x);
  float peak = first.peak();
  for (int64_t run = threadIdx.x + blockDim.x; run < operands.runs(); run += blockDim.x) {
    peak = larger_magnitude(peak, QuantizeRun(operands, 0, row, run).peak());
  }
  const float scale = own_scale(operands, largest_of_block(peak));
  if (threadIdx.x == 0) static_cast<float*>(operands.scales)[row] = scale;
  const float inverse = 1 / scale;
  first.store_bytes(inverse, OnInfinity::kNan);
  for (int64_t run = threadIdx.x + blockDim.x; run < operands.runs(); run += blockDim.x) {
    QuantizeRun(operands, 0, row, run).store_bytes(inverse, OnInfinity::kNan);
  }
}

// Two codes from a pair of 16-bit values.
template <Format kInput, Format kOutput>
GS_DEVICE uint32_t codes_of_pair(uint32_t pair, float inverse) {
  const float low = pair_half(kInput, pair, 0) * inverse;
  const float high = pair_half(kInput, pair, 1) * inverse;
  if (kOutput == Format::kInt8) return float_to_int8(low) | uint32_t{float_to_int8(high)} << 8;
  return e4m3_pair(low, high);
}

constexpr int kVectorValues = 8;  // of 16 bits, in one load
constexpr int kHeldVectors = kHeldRuns * kQuantizeRun / kVectorValues;

GS_DEVICE bool can_hold_rows(const QuantizeOperands& operands) {
  const bool is_aligned = reinterpret_cast<uint64_t>(operands.x) % 16 == 0 &&
                          reinterpret_cast<uint64_t>(operands.out) % 8 == 0 &&
                          (operands.k | operands.x_stride | operands.out_stride) % kVectorValues == 0;
  return is_aligned && operands.input != Format::kFp32 && operands.runs() <= int64_t{kHeldRuns} * blockDim.x;
}

// In a decode step the next product waits for this, so all of the row's loads are in flight at once and none is
// repeated. Returns false, having stored nothing, if the row is not finite.
template <Format kInput, Format kOutput>
GS_DEVICE bool quantize_held_row(const QuantizeOperands& operands, int64_t row) {
  const auto* from =
      reinterpret_cast<const Words<4>*>(static_cast<const uint16_t*>(operands.x) + row * operands.x_stride);
  const int code_bytes = operands.form == CodeForm::kWidened ? 2 : 1;  // such rows are a workspace's, and so aligned
  auto* to = reinterpret_cast<Words<2>*>(static_cast<uint8_t*>(operands.out) + row * operands.out_stride * code_bytes);
  const auto vectors = static_cast<uint32_t>(operands.k / kVectorValues);
  Words<4> held[kHeldVectors];
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const uint32_t at = threadIdx.x + i * blockDim.x;
    held[i] = at < vectors ? from[at] : Words<4>{};
  }

  // Magnitudes order as their bits do, with infinity and NaN on top.
  uint32_t low_peak = 0;
  uint32_t high_peak = 0;
#pragma unroll
  for (const Words<4>& vector : held) {
    for (const uint32_t pair : vector.at) {
      low_peak = max(low_peak, pair & 0x7FFFU);
      high_peak = max(high_peak, pair & 0x7FFF0000U);
    }
  }
  const float peak = largest_of_block(pair_half(kInput, max(low_peak, high_peak >> 16), 0));
  if (!(peak <= kLargestFloat)) return false;

  const float scale = own_scale(operands, peak);
  if (threadIdx.x == 0) static_cast<float*>(operands.scales)[row] = scale;
  const float inverse = 1 / scale;
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const uint32_t at = threadIdx.x + i * blockDim.x;
    if (at / 32 * 32 >= vectors) break;
    const auto codes = [&](int pair) { return codes_of_pair<kInput, kOutput>(held[i].at[pair], inverse); };
    if (kOutput != Format::kInt8 && operands.form == CodeForm::kWidened) {
      const auto widened = [&](int pair) { return widen_e4m3_pair(Format::kBf16, codes(pair)); };
      if (at < vectors) reinterpret_cast<Words<4>*>(to)[at] = {{widened(0), widened(1), widened(2), widened(3)}};
      continue;
    }
    Words<2> words = {{codes(0) | codes(1) << 16, codes(2) | codes(3) << 16}};
    if (kOutput != Format::kInt8 && operands.form == CodeForm::kInterleaved) {
      const bool is_low = threadIdx.x % 2 == 0;  // of its 16 columns
      const uint32_t other = __shfl_xor_sync(~0U, is_low ? words.at[1] : words.at[0], 1);
      interleave_columns(is_low ? words.at[0] : other, is_low ? other : words.at[1], words.at);
    }
    if (at < vectors) to[at] = words;
  }
  return true;
}

template <Format kOutput>
GS_DEVICE bool quantize_held_row(const QuantizeOperands& operands) {
  return operands.input == Format::kBf16 ? quantize_held_row<Format::kBf16, kOutput>(operands, blockIdx.x)
                                         : quantize_held_row<Format::kFp16, kOutput>(operands, blockIdx.x);
}

// A block takes a row. Rows are held only where each has its own block: a loop around that costs registers.
GS_DEVICE void quantize_rows(const QuantizeOperands& operands) {
  if (gridDim.x == operands.m && can_hold_rows(operands)) {
    const bool is_int8 = operands.output == Format::kInt8;
    if (is_int8 ? quantize_held_row<Format::kInt8>(operands) : quantize_held_row<Format::kFp8Row>(operands)) {
      return;
    }
  }
  for (int64_t row = blockIdx.x; row < operands.m; row += gridDim.x) quantize_any_row(operands, row);
}

}  // namespace gs

// The bound is above kQuantizeMaxThreads to keep a thread to 80 registers, so that an SM has room for three blocks of
// 256.
extern "C" __global__ void __launch_bounds__(768, 1) GS_ENTRY(const __grid_constant__ gs::QuantizeArgs args) {
  using namespace gs;
  if (args.trigger_after_wait == 0) ptx::pdl_launch_dependents();  // a product may fetch constant weights meanwhile
  ptx::pdl_wait();
  ptx::pdl_launch_dependents();
  if (args.finds_peaks != 0) return find_peaks(args);
  if (args.operands.has_row_scales()) return quantize_rows(args.operands);
  if (args.operands.output == Format::kFp8Block) return quantize_blocks(args.operands);
  quantize_tensor(args);
}
