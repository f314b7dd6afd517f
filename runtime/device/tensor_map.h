#pragma once

#include <array>
#include <cstdint>

#include "kernels/args/tensor_map.h"

namespace gs {

// A tiled view of device memory for TMA, innermost dimension first. Reads outside it give zeros.
struct TensorView {
  const void* base = nullptr;
  int element_bytes = 0;  // 1, 2 or 4
  int rank = 0;
  std::array<int64_t, 5> extents = {};
  std::array<int64_t, 5> stride_bytes = {};  // the first is unused
  std::array<int, 5> box = {};
  int swizzle_bytes = 0;         // 0, 32, 64 or 128
  int l2_promotion_bytes = 256;  // or 128

  bool operator==(const TensorView&) const = default;
};

// Allocates nothing. Planners refuse what the driver would, so a failure here is a bug and throws.
void encode_tensor_map(const TensorView& view, TensorMap& map);

}  // namespace gs
