#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/hardware/device_description.h"

namespace gs {

// For a kernel that takes any block of a multiple of `step` threads: the largest up to `wanted` that the limits allow,
// and at least one step. With capped_grid, it lets a last fallback run under the lowest limits.
inline int threads_within_limits(int wanted, int step, const Limits& limits) {
  const int64_t allowed = std::min({int64_t{wanted}, limits.threads_per_dimension, limits.threads_per_launch});
  return std::max(static_cast<int>(allowed) / step * step, step);
}

}  // namespace gs
