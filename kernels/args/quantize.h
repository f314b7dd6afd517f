// The parameters of the kernels that convert activations. Strides count elements.
#pragma once

#include "kernels/args/gemm_operands.h"

namespace gs {

constexpr int kQuantizeMaxThreads = 512;
constexpr int kQuantizeRun = 16;  // values that a thread converts at a time: one NVFP4 block
constexpr int kHeldRuns = 4;      // of a 16-bit row, that a thread can keep in registers
constexpr int kRunsPerFp8Block = 128 / kQuantizeRun;

// How FP8 rows are stored for a product with 4-bit weights.
enum class CodeForm : int32_t {
  kPlain,
  kInterleaved,  // the columns are in the order that MXFP4 weights meet on the FP8 tensor cores
  kWidened,      // as BF16
};

// gemmsmith/quantize.h says what these mean. Only a product's NVFP4 output has a batch, or a K that 16 does not divide.
struct QuantizeOperands {
  int64_t batch;
  int64_t m;
  int64_t k;
  const void* x;  // the parts of its batch follow each other
  int64_t x_stride;
  void* out;
  int64_t out_stride;
  int64_t out_batch_stride;
  void* scales;
  int64_t scale_stride;  // tiled scales: the number that a row has
  float* tensor_scale;
  Format input;
  Format output;
  ScaleLayout scale_layout;
  CodeForm form;

  GS_PORTABLE constexpr bool has_row_scales() const { return output == Format::kFp8Row || output == Format::kInt8; }
  GS_PORTABLE constexpr int64_t runs() const { return (k + kQuantizeRun - 1) / kQuantizeRun; }

  // The rows and runs that threads walk: whole FP8 blocks, and whole tiles of scales.
  GS_PORTABLE constexpr int64_t padded_rows() const {
    if (scale_layout == ScaleLayout::kLinear) return m;
    return scale_layout == ScaleLayout::k8x4 ? (m + 7) / 8 * 8 : (m + 127) / 128 * 128;
  }
  GS_PORTABLE constexpr int64_t padded_runs() const {
    if (output == Format::kFp8Block) return (runs() + kRunsPerFp8Block - 1) / kRunsPerFp8Block * kRunsPerFp8Block;
    return scale_layout == ScaleLayout::kLinear ? runs() : (runs() + 3) / 4 * 4;
  }
};

// A dynamic tensor scale takes two launches: each block of the first leaves a peak, and the second reads them all.
struct QuantizeArgs {
  QuantizeOperands operands;
  float* peaks;  // null unless dynamic
  int32_t peak_count;
  int32_t finds_peaks;
  int32_t trigger_after_wait = 0;  // so that the next kernel starts only when the one before has ended
};

// FP8 or NVFP4 activations as BF16, which holds each of them exactly. K is a multiple of 8, and the output's rows are
// padded to 16 values.
struct WidenArgs {
  Matrix x;
  int64_t batch;
  int64_t m;
  int64_t k;
  void* out;  // aligned to 16 bytes
};

}  // namespace gs
