// What the Hopper kernel can hold: its ring of stages, and the limits of registers and shared memory on a tile.
#pragma once

#include "runtime/registry/families/tensor_core.h"

namespace gs {

// At least two stages, even if they pass the limits: the caller or the gate says so.
Ring fit_sm90_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs,
                   int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm);

std::optional<KnobFault> sm90_fault(const TileShape& shape, const Fields& knobs, const Architecture& architecture);
Footprint sm90_footprint(const TileShape& shape, const Fields& knobs, const Architecture& architecture);

}  // namespace gs
