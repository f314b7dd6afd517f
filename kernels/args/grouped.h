// A grouped product: the rows of x are sorted by expert, with no gaps, and each meets its own expert's weights.
#pragma once

#include "kernels/args/gemm_operands.h"

namespace gs {

constexpr int kMaxExperts = 1024;

// From a sorted row to a row of another array.
struct RowMap {
  const int32_t* rows;  // null: the sorted row over `divisor`
  int32_t divisor;
  int32_t count;  // of the other array's rows

  // -1 for an index that is out of range.
  GS_PORTABLE int32_t checked(int32_t mapped) const {
    return static_cast<uint32_t>(mapped) < static_cast<uint32_t>(count) ? mapped : -1;
  }
  GS_PORTABLE int32_t at(int32_t row) const { return checked(rows != nullptr ? rows[row] : row / divisor); }
};

struct GroupedProduct {
  GemmOperands dense;        // m bounds the sorted rows and a batch is an expert; x and out have no batch stride
  RowMap x_rows;             // also of x's scales
  RowMap bias_rows;          // for a bias per element
  const float* gate_scales;  // in place of alpha for the gates; like it and the output's scale, one per expert
  const float* x_weights;    // a further factor for each row of x
  int64_t out_channels;      // that are stored; the rest of the weight rows are padding
};

// Expert ids as a router gives them. This device holds `experts` of `total`, from `offset` on.
struct ExpertIds {
  const int32_t* ids;  // one per slot, which is token * top_k + choice
  int32_t offset;
  int32_t experts;
  int32_t total;

  // -1 for an expert that is elsewhere, or none.
  GS_PORTABLE int32_t local(int32_t id) const {
    const uint32_t expert = static_cast<uint32_t>(id) - static_cast<uint32_t>(offset);
    return expert < static_cast<uint32_t>(experts) ? static_cast<int32_t>(expert) : -1;
  }
  GS_PORTABLE bool is_bad(int32_t id) const { return id < -1 || id >= total; }
};

// An expert's rows are cut into tiles, and up to this many tiles make a band. Work goes through a band's tiles before
// it moves to the next weight rows, so that the weights come from memory once and the band's rows stay in the L2.
constexpr int kBandTiles = 16;

// The tile map has one of these for every tile: that of the band it belongs to.
struct alignas(16) Band {
  int32_t expert;  // -1 past the last tile in use
  int32_t first_row;
  int32_t row_limit;
  int32_t first_tile;
};

struct TileMap {
  Band* bands;
  int32_t tiles;  // enough for any routing
  int32_t tile_rows;
};

// The band of an expert's `tile`th tile. `expert` gives all of its rows and its first tile.
GS_PORTABLE Band band_of(const Band& expert, int32_t tile, int32_t tile_rows) {
  const int32_t skipped = tile / kBandTiles * kBandTiles;
  const int32_t first_row = expert.first_row + skipped * tile_rows;
  const int32_t rows = expert.row_limit - first_row;
  const int32_t most = kBandTiles * tile_rows;
  return {expert.expert, first_row, first_row + (rows < most ? rows : most), expert.first_tile + skipped};
}

// One tile of rows against one tile of an expert's weights.
template <class Index>
struct GroupedItem {
  int32_t first_row;
  int32_t row_limit;
  Index weight_tile;
};

// Where a grouped kernel finds its items. Without a tile map nothing was sorted: every slot is a row and a tile.
struct RowSchedule {
  TileMap map;
  ExpertIds slots;

  GS_PORTABLE bool is_sorted() const { return map.bands != nullptr; }

  GS_PORTABLE Band band_at(int32_t tile) const {
    return is_sorted() ? map.bands[tile] : Band{slots.local(slots.ids[tile]), tile, tile + 1, tile};
  }
};

// `index` counts items over all tiles, and `band` is that of tile index / weight_tiles, with an expert.
template <class Index>
GS_PORTABLE GroupedItem<Index> item_in(const Band& band, Index index, Index weight_tiles, int32_t tile_rows) {
  const Index within = index - band.first_tile * weight_tiles;
  const int32_t rows = band.row_limit - band.first_row;
  if (rows <= tile_rows) return {band.first_row, band.row_limit, within};
  const int32_t band_tiles = (rows + tile_rows - 1) / tile_rows;
  const Index weight_tile = within / band_tiles;
  const int32_t skipped = static_cast<int32_t>(within - weight_tile * band_tiles) * tile_rows;
  return {band.first_row + skipped, band.first_row + (rows - skipped < tile_rows ? rows : skipped + tile_rows),
          weight_tile};
}

struct GenericGroupedArgs {
  GroupedProduct product;
  TileMap map;
};

}  // namespace gs
