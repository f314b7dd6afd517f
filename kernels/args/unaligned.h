// The shape of the mma.sync kernel for operands of any alignment.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

constexpr int kUnalignedRowTiles = 2;  // of 16 weight rows: the most that a CTA has

// The K that a warp takes at a time: a cache line of each 8- or 16-bit row, which for FP8 is one block of scales.
GS_PORTABLE constexpr int unaligned_step(Format weights) { return is_16_bit(weights) ? 64 : 128; }

// As many as leave each thread the registers that it needs.
constexpr int kUnalignedMostWarps = 12;

// A warp's sums in shared memory are [token][row]. Four more floats to a token keep the stores free of bank conflicts.
constexpr int kUnalignedSumStride = 16 * kUnalignedRowTiles + 4;

GS_PORTABLE constexpr int unaligned_shared_bytes(int tile_tokens, int warps) {
  return 4 * kUnalignedSumStride * tile_tokens * warps;
}

}  // namespace gs
