// The epilogue as a launch of its own, on FP32 sums that another kernel left in memory.
#pragma once

#include "kernels/epilogue/product_tiles.h"

namespace gs {

// An index is one channel of every kTokenLanes-th token of a tile.
struct EpilogueJob {
  static constexpr int kTileChannels = 32;
  static constexpr int kTokenLanes = 8;
  static constexpr int kIndicesPerTile = kTileChannels * kTokenLanes;

  ProductTiles tiles;
  const float* sums;  // [token batch][m][stride], by weight row
  int64_t stride;

  GS_PORTABLE int64_t count() const { return int64_t{tiles.count} * kIndicesPerTile; }

  GS_PORTABLE void operator()(int64_t index) const {
    const ProductTile tile = tiles.at(static_cast<int32_t>(index / kIndicesPerTile));
    const auto place = static_cast<int32_t>(index % kIndicesPerTile);
    const int64_t channel = int64_t{tile.column} * kTileChannels + place % kTileChannels;
    if (channel >= tiles.product.out_channels) return;
    const int64_t first_row = tiles.rows.row_of(channel, 0);
    const int64_t second_row = tiles.rows.row_of(channel, tiles.rows.gated ? 1 : 0);
    for (int32_t token = tile.first_token + place / kTileChannels; token < tile.end_token; token += kTokenLanes) {
      const float* row = sums + (tile.token_batch * tiles.product.dense.m + token) * stride;
      tiles.finish(tile, token, channel, row[first_row], row[second_row]);
    }
  }
};

}  // namespace gs
