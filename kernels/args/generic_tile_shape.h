// What one warp of a generic kernel computes at a time.
#pragma once

#include "kernels/args/portable.h"

namespace gs {

constexpr int kWarpSize = 32;
constexpr int kGenericTileTokens = 8;
constexpr int kGenericTileRows = 4;  // of the weights: two outputs a token when gated

// At most. A block may be any number of whole warps up to this.
constexpr int kGenericThreads = 128;

GS_PORTABLE constexpr int64_t generic_tile_columns(int64_t n) { return (n + kGenericTileRows - 1) / kGenericTileRows; }

}  // namespace gs
