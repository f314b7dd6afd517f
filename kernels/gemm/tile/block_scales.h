// A consumer's view of the FP8 block scales in a stage. Each class gives those of one chunk for one block of side A, by
// the index of a thread's accumulator.
#pragma once

#include "kernels/gemm/tile/tile.h"

namespace gs {

struct NoScales {
  GS_DEVICE NoScales(const float* /*chunk*/, const Consumer& /*consumer*/, int /*block*/) {}
};

// Adds the part at a thread's accumulator `index` to its sum.
template <class Scales>
GS_DEVICE float promoted(const Scales& scales, int index, float part, float sum) {
  return fmaf(part, scales[index], sum);
}

// The compiler would keep a multiplication by one, which takes more power.
GS_DEVICE float promoted(const NoScales& /*scales*/, int /*index*/, float part, float sum) {
  return __fadd_rn(part, sum);
}

// The tokens' are read from the stage as they are used.
class ScalesWithTokensOnB {
 public:
  GS_DEVICE ScalesWithTokensOnB(const float* chunk, const Consumer& consumer, int block)
      : tokens_(reinterpret_cast<const float2*>(chunk) + consumer.lane() % 4),
        rows_(reinterpret_cast<const float2*>(chunk + Tile::kTokens)[consumer.first_on_a(block) / 64]) {}

  GS_DEVICE float operator[](int index) const {
    const float2 tokens = tokens_[index / 4 * 4];
    return (index / 2 % 2 == 0 ? rows_.x : rows_.y) * (index % 2 == 0 ? tokens.x : tokens.y);
  }

 private:
  const float2* tokens_;
  float2 rows_;
};

// These say which of a stage's row scales belongs to a thread's accumulator.
struct UnknownEdges {
  GS_DEVICE static constexpr int scale_of(int index) {
    return Tile::kPairsBlockScales ? index / 32 * 2 + index / 4 % 2 : 2 * index / Tile::kRowsPerScale;
  }
};

// A new block of weights begins at tile row kEdge. With kTwoBlocks, gate and up rows each have their own.
template <bool kTwoBlocks, int kEdge>
struct KnownEdges {
  static constexpr int kSpan = kTwoBlocks ? 256 : 128;

  GS_DEVICE static constexpr int scale_of(int index) {
    const int row = 2 * index;
    const int first_row = row < kEdge ? 0 : row - (row - kEdge) % kSpan;
    return UnknownEdges::scale_of(first_row / 2) + (kTwoBlocks ? index / 4 % 2 : 0);
  }
};

// A thread has few of these, and reads them all at once.
template <class Edges>
class ScalesWithTokensOnA {
 public:
  GS_DEVICE ScalesWithTokensOnA(const float* chunk, const Consumer& consumer, int block) {
    const int token = consumer.first_on_a(block) + 16 * consumer.warp() + consumer.lane() / 4;
#pragma unroll
    for (int i = 0; i < 2; ++i) tokens_[i] = chunk[token + 8 * i];
#pragma unroll
    for (int i = 0; i < kRowPairs; ++i) rows_[i] = reinterpret_cast<const float2*>(chunk + Tile::kTokens)[i];
  }

  GS_DEVICE float operator[](int index) const {
    const int row = Edges::scale_of(index);
    return (row % 2 == 1 ? rows_[row / 2].y : rows_[row / 2].x) * tokens_[index / 2 % 2];
  }

 private:
  static constexpr int kRowPairs = (Tile::kRowScales + 1) / 2;

  float tokens_[2];
  float2 rows_[kRowPairs];
};

// The largest power of two that divides every tile's first row.
constexpr int kTileRowAlignment = Tile::kRows & -Tile::kRows;

template <bool kTwoBlocks, int kEdge = kTileRowAlignment, class Body>
GS_DEVICE void with_known_edges(int tile_row, const Body& body) {
  constexpr int kSpan = KnownEdges<kTwoBlocks, 0>::kSpan;
  if constexpr (kEdge < kSpan && kEdge < Tile::kRows) {
    if (tile_row % kSpan != kSpan - kEdge)
      return with_known_edges<kTwoBlocks, kEdge + kTileRowAlignment>(tile_row, body);
  }
  body(KnownEdges<kTwoBlocks, (kEdge < kSpan ? kEdge : kSpan)>{});
}

// Calls `body` with the edges of the tile that starts at this row. Rows that are known to share a scale cost one read
// and one product, which gains up to 4%, so each place of an edge gets a main loop of its own.
template <class Body>
GS_DEVICE void with_edges(const RowOrder& rows, int tile_row, const Body& body) {
  if constexpr (Tile::kPairsBlockScales) {
    if (rows.gated && !rows.interleaved) {
      if (static_cast<int>(rows.channels) % 128 != 0) return body(UnknownEdges{});
      return with_known_edges<true>(tile_row, body);
    }
  }
  with_known_edges<false>(tile_row, body);
}

}  // namespace gs
