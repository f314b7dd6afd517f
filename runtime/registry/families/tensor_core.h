// The knobs of the tensor-core kernels, shared by their families and by their planners.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/args/tile_shape.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

// The tile's knobs and the ring's; a family appends those of its scheduler.
std::vector<Knob> tensor_core_knobs();

TileShape tile_shape_from(const Fields& knobs, int loader_warps = 1);

// The launch knobs that decide a block's shared memory.
struct RingKnobs {
  int stages = 0;  // 0: as many as `blocks_per_sm` leaves room for
  int blocks_per_sm = 1;
  int split_k = 1;

  static RingKnobs from(const Fields& knobs);
};

struct Ring {
  int stages = 0;
  SharedLayout layout = {};
  int64_t shared_bytes = 0;
};

template <class... Args>
KnobFault tile_fault(std::string key, fmt::format_string<Args...> format, Args&&... args) {
  return {std::move(key), fmt::format(format, std::forward<Args>(args)...)};
}

// The rules that hold for every generation.
std::optional<KnobFault> tile_shape_fault(const TileShape& shape, const Fields& knobs);

}  // namespace gs
