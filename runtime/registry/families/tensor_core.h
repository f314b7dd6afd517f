// The knobs of the tensor-core template, shared by the families that instantiate it and by their planners.
#pragma once

#include <optional>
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

// At least two stages, even if they pass the limits: the caller or the gate says so.
Ring fit_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs, int64_t shared_bytes_per_block,
              int64_t shared_bytes_per_sm);

std::optional<KnobFault> tensor_core_fault(const TileShape& shape, const Fields& knobs,
                                           const Architecture& architecture);
Footprint tensor_core_footprint(const TileShape& shape, const Fields& knobs, const Architecture& architecture);

}  // namespace gs
