// 16-bit output through shared memory and TMA. A warpgroup acquires its buffers, stages subtiles in them, fences, and
// has its leader issue the stores. A buffer is [token][channel], swizzled by the length of its rows.
#pragma once

#include "kernels/gemm/sm90/config.h"
#include "kernels/gemm/tile/direct_store.h"
#include "kernels/primitives/named_barrier.h"
#include "kernels/primitives/sm90/mbarrier.h"
#include "kernels/primitives/sm90/tma.h"

namespace gs {

// It has the members of DirectStore.
class TmaStore {
 public:
  static constexpr int kBatch = Tile::kThroughput ? Sm90::kStoreBuffers : 1;  // only those kernels use it

  GS_DEVICE TmaStore(const Sm90Args& args, const Consumer& consumer)
      : args_(args),
        consumer_(consumer),
        buffers_(shared_address(consumer.row_group * Sm90::kStoreBuffers * Sm90::kStoreBufferBytes)),
        has_leader_(uniform(consumer.warp()) == 0) {}

  GS_DEVICE bool takes_batches() const { return args_.has_out_map != 0; }

  template <class Output>
  GS_DEVICE void store_batch(const Output& output, int first, const PackedSubtile (&batch)[kBatch], bool gated) const {
    acquire();
    for_each_in_batch<kBatch>(first, [&](int i, int) { stage(i, batch[i], gated); });
    fence();
    as_leader([&] {
      for_each_in_batch<kBatch>(first, [&](int i, int index) {
        const SubtileCoord coord(consumer_, index);
        if (output.owns(index) && output.has_tokens(coord, Subtile::kTokens)) issue(i, output.item, coord);
      });
      ptx::tma_store_commit();
    });
    if constexpr (Output::kIsRagged) copy_ragged(output, first, min(kBatch, Tile::kSubtiles - first), gated);
  }

  template <class Output>
  GS_DEVICE void store_one(const Output& output, const SubtileCoord& coord, const PackedSubtile& packed) {
    if (args_.has_out_map != 0 && output.has_tokens(coord, Subtile::kTokens)) {
      if (next_buffer_ == 0) acquire();
      stage(next_buffer_, packed, args_.rows.gated);
      fence();
      as_leader([&] {
        issue(next_buffer_, output.item, coord);
        ptx::tma_store_commit();
      });
      next_buffer_ = next_buffer_ + 1 == Sm90::kStoreBuffers ? 0 : next_buffer_ + 1;
      return;
    }
    store_pairs(args_, consumer_, output.item, coord, packed, args_.rows.gated);
  }

  GS_DEVICE void drain() const {
    as_leader([] { ptx::tma_store_wait_read(); });
  }

 private:
  template <class Body>
  GS_DEVICE void as_leader(const Body& body) const {
    if (!has_leader_) return;
    if (ptx::elect_one()) body();
  }

  GS_DEVICE void acquire() const {
    drain();
    ptx::named_barrier_sync(consumer_.barrier_id(), kWarpgroupThreads);
  }

  GS_DEVICE void stage(int buffer, const PackedSubtile& packed, bool gated) const {
    const uint32_t start = buffers_ + buffer * Sm90::kStoreBufferBytes;
    const uint32_t* words = packed.words;
    const int lane = consumer_.lane();
    const int warp = consumer_.warp();
    if (gated) {
      constexpr int kNext = Tile::kWeightsOnA ? 2 : 1;
      const int row = lane % Tile::kSubtileColumns;
#pragma unroll
      for (int i = 0; i < PackedSubtile::kCount; i += 8) {
        const uint32_t offset = Tile::kWeightsOnA
                                    ? swizzled<Subtile::kRows / 2>(row, warp)
                                    : swizzled<Subtile::kRows / 2>(16 * warp + row % 16, i / 4 + row / 16);
        if constexpr (Tile::kSubtileColumns >= 32) {
          ptx::stmatrix<Tile::kWeightsOnA>(start + offset, words[i], words[i + kNext], words[i + 4],
                                           words[i + 4 + kNext]);
        } else {
          ptx::stmatrix<Tile::kWeightsOnA>(start + offset, words[0], words[kNext]);
        }
      }
      return;
    }
    const int on_a = 2 * warp + lane / 8 % 2;
#pragma unroll
    for (int i = 0; i < PackedSubtile::kCount; i += 4) {
      const int on_b = i / 2 + lane / 16;
      const uint32_t offset = Tile::kWeightsOnA ? swizzled<Subtile::kRows>(8 * on_b + lane % 8, on_a)
                                                : swizzled<Subtile::kRows>(8 * on_a + lane % 8, on_b);
      ptx::stmatrix<Tile::kWeightsOnA>(start + offset, words[i], words[i + 1], words[i + 2], words[i + 3]);
    }
  }

  GS_DEVICE void fence() const {
    ptx::fence_proxy_async();
    ptx::named_barrier_sync(consumer_.barrier_id(), kWarpgroupThreads);
  }

  // By the leader.
  GS_DEVICE void issue(int buffer, const WorkItem& item, const SubtileCoord& coord) const {
    const bool is_cut = Tile::kIsElastic && coord.token + Subtile::kTokens > args_.tile_tokens;
    ptx::tma_store(is_cut ? args_.out_maps.edge : args_.out_maps.whole, buffers_ + buffer * Sm90::kStoreBufferBytes,
                   channel_of(args_.rows.gated, item.row + coord.row), item.token + coord.token, item.token_batch);
  }

  // TMA would run on into the next expert's rows, so the threads copy a subtile that the item ends in.
  template <class Output>
  GS_DEVICE void copy_ragged(const Output& output, int first, int count, bool gated) const {
    if (output.item.token + Tile::kTokens <= output.item.token_end) return;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const SubtileCoord coord(consumer_, first + i);
      if (output.owns(first + i) && output.has_tokens(coord, 1) && !output.has_tokens(coord, Subtile::kTokens)) {
        if (gated) {
          copy_rows<Subtile::kRows / 2>(i, output.item, coord);
        } else {
          copy_rows<Subtile::kRows>(i, output.item, coord);
        }
      }
    }
  }

  template <int kChannels>
  GS_DEVICE void copy_rows(int buffer, const WorkItem& item, const SubtileCoord& coord) const {
    constexpr int kColumns = kChannels / 8;
    const Epilogue& epilogue = args_.epilogue;
    const int column = consumer_.thread % kColumns;
    const int channel = channel_of(kChannels != Subtile::kRows, item.row + coord.row) + 8 * column;
    const int staged = (consumer_.row_group * Sm90::kStoreBuffers + buffer) * Sm90::kStoreBufferBytes;
#pragma unroll
    for (int first = 0; first < Subtile::kTokens; first += kWarpgroupThreads / kColumns) {
      const int in_subtile = first + consumer_.thread / kColumns;
      if (Subtile::kTokens * kColumns < kWarpgroupThreads && in_subtile >= Subtile::kTokens) return;
      const int token = item.token + coord.token + in_subtile;
      const uint4 eight = *shared_at<uint4>(staged + swizzled<kChannels>(in_subtile, column));
      uint16_t* to = static_cast<uint16_t*>(epilogue.out) + token * epilogue.out_stride + channel;
      if (token < item.token_end && channel < args_.out_channels) *reinterpret_cast<uint4*>(to) = eight;
    }
  }

  // `column` counts 8 channels.
  template <int kChannels>
  GS_DEVICE static uint32_t swizzled(int token, int column) {
    const int offset = token * kChannels * 2 + column * 16;
    return offset ^ (offset >> 7 & (kChannels / 8 - 1)) << 4;
  }

  const Sm90Args& args_;
  Consumer consumer_;
  uint32_t buffers_;
  bool has_leader_;
  int next_buffer_ = 0;
};

}  // namespace gs
