// The knobs of the mma.sync kernels, and what a CTA of theirs can hold.
#pragma once

#include "runtime/registry/families/tensor_core.h"

namespace gs {

TileShape sm80_shape_from(const Fields& knobs);

// At least two stages, even if they pass the limits: the caller or the gate says so.
Ring fit_sm80_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs,
                   int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm);

}  // namespace gs
