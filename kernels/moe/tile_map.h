// From row counts to each expert's first row and the tile map. Every block of the grid computes the same layout.
#pragma once

#include "kernels/args/moe.h"
#include "kernels/moe/warp.h"

namespace gs {

// The consecutive experts that one thread looks after.
struct OwnExperts {
  int begin;
  int end;

  GS_DEVICE explicit OwnExperts(int experts) {
    const int each = (experts + blockDim.x - 1) / blockDim.x;
    begin = min(static_cast<int>(threadIdx.x) * each, experts);
    end = min(begin + each, experts);
  }
};

// Writes this block's share of the map, and returns the number of rows in all. `first_rows` receives those of this
// thread's experts, and may be `counts` itself or null.
GS_DEVICE int32_t lay_out_tiles(const int32_t* counts, const OwnExperts& own, const TileMap& map, int32_t* first_rows) {
  const auto tiles_for = [&](uint32_t rows) {
    return static_cast<int32_t>((rows + map.tile_rows - 1) / map.tile_rows);
  };
  int64_t tiles_and_rows = 0;  // one scan serves both
  for (int expert = own.begin; expert < own.end; ++expert) {
    tiles_and_rows += int64_t{tiles_for(counts[expert])} << 32 | counts[expert];
  }
  const Prefix prefix = block_prefix(tiles_and_rows);

  auto row = static_cast<int32_t>(prefix.before);
  auto tile = static_cast<int32_t>(prefix.before >> 32);
  for (int expert = own.begin; expert < own.end; ++expert) {
    const Band whole = {expert, row, row + counts[expert], tile};
    const int32_t tiles = tiles_for(counts[expert]);
    for (int i = blockIdx.x; i < tiles; i += gridDim.x) map.bands[tile + i] = band_of(whole, i, map.tile_rows);
    if (first_rows != nullptr) first_rows[expert] = row;
    row = whole.row_limit;
    tile += tiles;
  }

  const int64_t first_unused = (prefix.total >> 32) + int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t i = first_unused; i < map.tiles; i += int64_t{gridDim.x} * blockDim.x) map.bands[i] = {-1, 0, 0, 0};
  return static_cast<int32_t>(prefix.total);
}

GS_DEVICE void reset_work_counters(uint32_t* counters) {
  if (blockIdx.x == 0 && threadIdx.x < kWorkCounters) counters[threadIdx.x] = 0;
}

GS_DEVICE void flag_bad_index(uint32_t* flags) {
  if (flags != nullptr) atomicOr(flags, kFlagBadIndex);
}

}  // namespace gs
