// An epilogue subtile: 64 rows of side A by up to 64 of side B, as one thread holds it.
#pragma once

#include "kernels/gemm/tile/tile.h"

namespace gs {

struct Subtile {
  static constexpr int kValues = Tile::kSubtileColumns / 2;
  static constexpr int kPerBlock = Tile::kSubtiles / Tile::kMBlocks;
  static constexpr int kRows = Tile::kWeightsOnA ? 64 : Tile::kSubtileColumns;
  static constexpr int kTokens = Tile::kWeightsOnA ? Tile::kSubtileColumns : 64;
  static constexpr int kPartner = Tile::kWeightsOnA ? 2 : 4;  // from a value to the one 8 tile rows on

  float values[kValues];

  // Of value i from the thread's first, in the accumulator layout of the MMA.
  GS_DEVICE static constexpr int offset_on_a(int i) { return i / 2 % 2 * 8; }
  GS_DEVICE static constexpr int offset_on_b(int i) { return i / 4 * 8 + i % 2; }
  GS_DEVICE static constexpr int row_offset(int i) { return Tile::kWeightsOnA ? offset_on_a(i) : offset_on_b(i); }
  GS_DEVICE static constexpr int token_offset(int i) { return Tile::kWeightsOnA ? offset_on_b(i) : offset_on_a(i); }

  // The values pair up as a channel's first and second row. A gated result replaces the first.
  GS_DEVICE static constexpr int first_of_pair(int pair) { return pair / kPartner * 2 * kPartner + pair % kPartner; }
  GS_DEVICE static constexpr bool is_second(int i) { return i / kPartner % 2 == 1; }

  // For an index that the compiler knows.
  GS_DEVICE static Subtile at(const Accumulators& acc, int index) {
    Subtile subtile;
#pragma unroll
    for (int i = 0; i < kValues; ++i) subtile.values[i] = acc[index / kPerBlock][index % kPerBlock * kValues + i];
    return subtile;
  }
  GS_DEVICE void put(Accumulators& acc, int index) const {
#pragma unroll
    for (int i = 0; i < kValues; ++i) acc[index / kPerBlock][index % kPerBlock * kValues + i] = values[i];
  }

  // For any index. Registers cannot be indexed, so this branches its way to the subtile. The moves are opaque to keep
  // the compiler from selecting among all the accumulators for each value.
  template <int kBegin = 0, int kEnd = Tile::kSubtiles>
  GS_DEVICE void take(const Accumulators& acc, int index) {
    if constexpr (kEnd - kBegin == 1) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        asm volatile("mov.f32 %0, %1;"
                     : "=f"(values[i])
                     : "f"(acc[kBegin / kPerBlock][kBegin % kPerBlock * kValues + i]));
      }
    } else if (index < (kBegin + kEnd) / 2) {
      take<kBegin, (kBegin + kEnd) / 2>(acc, index);
    } else {
      take<(kBegin + kEnd) / 2, kEnd>(acc, index);
    }
  }
};

// Where a subtile lies in its tile.
struct SubtileCoord {
  int row;  // of the subtile
  int token;
  int own_row;  // of this thread's first value
  int own_token;

  GS_DEVICE SubtileCoord(const Consumer& consumer, int index) {
    const int a = consumer.first_on_a(index / Subtile::kPerBlock);
    const int b = index % Subtile::kPerBlock * Tile::kSubtileColumns;
    const int own_a = a + 16 * consumer.warp() + consumer.lane() / 4;
    const int own_b = b + consumer.lane() % 4 * 2;
    row = Tile::kWeightsOnA ? a : b;
    token = Tile::kWeightsOnA ? b : a;
    own_row = Tile::kWeightsOnA ? own_a : own_b;
    own_token = Tile::kWeightsOnA ? own_b : own_a;
  }
};

// Calls `body` with each subtile's place and the subtile, in a straight line.
template <class Body>
GS_DEVICE void update_subtiles(const Consumer& consumer, Accumulators& acc, const Body& body) {
#pragma unroll
  for (int index = 0; index < Tile::kSubtiles; ++index) {
    Subtile subtile = Subtile::at(acc, index);
    body(SubtileCoord(consumer, index), subtile);
    subtile.put(acc, index);
  }
}

// Calls `body` with the place in the batch and the index of each of up to kBatch subtiles from `first` on.
template <int kBatch, class Body>
GS_DEVICE void for_each_in_batch(int first, const Body& body) {
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (first + i < Tile::kSubtiles) body(i, first + i);
  }
}

// Values travel between threads in fours, `stride` apart, so that neighbouring threads touch neighbouring bytes.
template <int kCount>
GS_DEVICE void write_values(float4* to, int stride, const float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) to[i / 4 * stride] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
}

template <int kCount>
GS_DEVICE void add_values(float (&values)[kCount], const float4* from, int stride) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 four = from[i / 4 * stride];
    values[i] += four.x;
    values[i + 1] += four.y;
    values[i + 2] += four.z;
    values[i + 3] += four.w;
  }
}

}  // namespace gs
