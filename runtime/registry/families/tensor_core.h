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

// Tiles of fewer tokens refuse a large M.
constexpr int kLeastWideTokens = 64;

// The tile's knobs and the ring's; a family appends those of its scheduler.
std::vector<Knob> tensor_core_knobs();
Knob dense_scheduler_knob();
Knob grouped_scheduler_knob();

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

// Of packed weights, which a config is checked with: only the planner knows a problem's own.
int smallest_block_bytes(const TileShape& shape);

int64_t shared_budget(int blocks_per_sm, int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm);

template <class... Args>
KnobFault tile_fault(std::string key, fmt::format_string<Args...> format, Args&&... args) {
  return {std::move(key), fmt::format(format, std::forward<Args>(args)...)};
}

// The rules that hold for every generation.
std::optional<KnobFault> tile_shape_fault(const TileShape& shape, const Fields& knobs);
std::optional<KnobFault> ring_fault(const Ring& ring, const RingKnobs& knobs, const Architecture& architecture);

}  // namespace gs
