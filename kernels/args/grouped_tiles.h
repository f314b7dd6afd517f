// The arguments of a tensor-core kernel as a grouped product.
#pragma once

#include "kernels/args/grouped.h"
#include "kernels/args/tensor_core_args.h"

namespace gs {

// Stolen items pass from the loader to the CTA's other warps through a queue of words after the rest of its shared
// memory. The loader is never more items ahead than the ring has stages, plus the two in hand.
constexpr int kWorkQueueLength = 64;
constexpr int kWorkQueueBytes = kWorkQueueLength * 4;
static_assert(kWorkQueueLength > kMaxStages + 2);

// An index and a one-bit tag share a word of that queue, and resident CTAs look an item or two past the end.
constexpr int64_t kMostGroupedItems = (int64_t{1} << 31) - (int64_t{1} << 20);

// Only kernels with this many tokens to a tile can take slots that are not sorted.
constexpr int kSlotTileRows = 8;

// A loader that quantises takes this much of a row at once, which must be whole stages.
constexpr int kQuantizingPassValues = 512;

// Rows of x that the loader's threads read.
struct GatheredRows {
  const uint8_t* data;
  int32_t most_rows;  // tiles with more have their rows in order, and are loaded as a dense product's
  int32_t stride_bytes;
  int32_t row_bytes;
};

// CTA r of a cluster multiplies a token's rth choice, and the cluster's sum is the layer's output.
struct TokenSum {
  int32_t top_k;         // 0: off
  const float* weights;  // null means 1
  uint32_t* flags;
};

// `Core` is as for DenseKernelArgs.
template <class Core>
struct GroupedKernelArgs {
  Core core;
  RowSchedule schedule;
  Divisor weight_tiles;
  int32_t items;
  int32_t k_steps;
  int32_t schedule_is_ready;  // it was complete before this kernel could start
  uint32_t* work_counter;     // zeroed, for work stealing; otherwise null
  GatheredRows gathered;
  RowMap x_rows;
  RowMap bias_rows;
  TokenSum token_sum;
  const float* gate_scales;  // with these, the epilogue has no alpha
  const float* up_scales;
  const float* x_weights;  // beside the epilogue's token scales
};

}  // namespace gs
