// What the mma.sync kernel derives from this cubin's knobs. It comes before any header of the tile code.
#pragma once

// The weights are always on side A, where they can be decoded in registers.
#define GS_TRANSPOSE_MMA_OUTPUT true
#define GS_USE_TMA_STORE GS_THROUGHPUT

#include "kernels/args/sm80_args.h"
#include "kernels/args/sm80_shape.h"
#include "kernels/gemm/tile/tile.h"

namespace gs {

constexpr int Tile::kThreads = Sm80Shape{configured_shape()}.threads();

// A stage of an operand is [chunk][row][128 bytes]. This swizzle of a row's 16-byte units keeps the 8 rows that
// ldmatrix reads together in different banks.
GS_DEVICE int swizzled_offset(uint32_t line, uint32_t unit) {
  return static_cast<int>(line * kChunkBytes + (unit ^ line % 8) * 16);
}

}  // namespace gs
