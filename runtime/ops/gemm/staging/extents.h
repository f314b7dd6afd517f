// Where operands lie against the 16 bytes that tile kernels load at a time.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/primitives/unaligned_load.h"
#include "runtime/ops/gemm/spec/spec.h"

namespace gs {

constexpr int64_t bytes_of_values(int64_t values, Format format) {
  return is_four_bit(format) ? values / 2 : values * (bits_of(format) / 8);
}

// While planning there are no arrays, and their addresses are null.
inline const uint8_t* bytes_after(const void* data, int64_t bytes) {
  return reinterpret_cast<const uint8_t*>(reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(bytes));
}

// Of a plain matrix's values.
inline const uint8_t* end_of(const Matrix& matrix, int64_t parts, int64_t rows, int64_t k) {
  const int64_t values = (parts - 1) * matrix.batch_stride + (rows - 1) * matrix.row_stride + k;
  return bytes_after(matrix.data, bytes_of_values(values, matrix.format));
}

inline bool is_vector_aligned(const Matrix& matrix, int64_t parts) {
  if (matrix.layout == Layout::kPacked) return true;
  const int64_t strides = matrix.row_stride | (parts > 1 ? matrix.batch_stride : 0);
  return misalignment_of(matrix.data) == 0 && bytes_of_values(strides % 32, matrix.format) % kVectorBytes == 0;
}

inline bool has_ragged_rows(const GemmSpec& spec) {
  const Format narrowest = spec.main_loop() == MainLoop::kWidened ? spec.weights : spec.activations;
  return bytes_of_values(spec.k % kVectorBytes, narrowest) % kVectorBytes != 0;
}

inline bool has_plain_codes(const GemmSpec& spec) { return is_four_bit(spec.weights) && spec.layout == Layout::kPlain; }

// Tiles pair gate and up rows in groups of this many channels. With block scales of their own, a group shares two.
constexpr int64_t kLeastGateGroup = 8;
inline int64_t gate_group(const GemmSpec& spec) {
  return spec.activations == Format::kFp8Block && spec.gate_order != GateOrder::kInterleaved ? 32 : kLeastGateGroup;
}

inline bool has_ragged_gates(const GemmSpec& spec) {
  return is_gated(spec.nonlinearity) && !is_four_bit(spec.weights) && spec.layout == Layout::kPlain &&
         spec.out_width() % gate_group(spec) != 0 && !spec.leaves_gate_tail;
}

// Whether tile kernels may be unable to take even dense operands as they are.
inline bool is_awkward(const GemmSpec& spec) {
  return has_ragged_rows(spec) || has_plain_codes(spec) || has_ragged_gates(spec);
}

}  // namespace gs
