// Stores from registers straight to global memory, which every generation can do.
#pragma once

#include "kernels/formats/half_pair.h"
#include "kernels/gemm/tile/subtile.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

// Any format and alignment, straight from registers.
GS_DEVICE void store_values(const TileArgs& args, const WorkItem& item, const SubtileCoord& coord,
                            const Subtile& subtile) {
  const Epilogue& epilogue = args.epilogue;
  const bool gated = args.rows.gated;
  const int channel = channel_of(gated, item.row + coord.own_row);
  const int token = item.token + coord.own_token;
  const int channels_left = args.out_channels - channel;
  const int64_t first = item.token_batch * epilogue.out_batch_stride + token * epilogue.out_stride + channel;
  const auto store = [&](auto* out, const auto& narrow) {
#pragma unroll
    for (int i = 0; i < Subtile::kValues; ++i) {
      const int across = channel_of(gated && !Subtile::is_second(i), Subtile::row_offset(i));
      if (token + Subtile::token_offset(i) < item.token_end && across < channels_left &&
          !(gated && Subtile::is_second(i))) {
        out[first + Subtile::token_offset(i) * epilogue.out_stride + across] = narrow(subtile.values[i]);
      }
    }
  };
  if (is_16_bit(epilogue.out_format)) {
    store(static_cast<uint16_t*>(epilogue.out), [&](float value) { return float_to_half(epilogue.out_format, value); });
  } else if (epilogue.out_format == Format::kFp32) {
    store(static_cast<float*>(epilogue.out), [](float value) { return value; });
  } else {
    store(static_cast<uint8_t*>(epilogue.out), [](float value) { return float_to_e4m3(value); });
  }
}

// A subtile as 8 x 8 fragments of 16-bit values: [group of side B][half of side A].
struct PackedSubtile {
  static constexpr int kCount = Subtile::kValues / 2;
  uint32_t words[kCount];

  // In kernels `type` is a constant.
  GS_DEVICE void narrow(Format type, const Subtile& subtile) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = make_pair(type, subtile.values[2 * i], subtile.values[2 * i + 1]);
  }
};

// Calls `body` with the 16-bit output format as a constant.
template <class Body>
GS_DEVICE void with_out_format(const TileArgs& args, const Body& body) {
  if (args.epilogue.out_format == Format::kFp16) {
    body(Format::kFp16);
  } else {
    body(Format::kBf16);
  }
}

// 16-bit output from registers, two neighbouring channels at a time. The whole warp calls it.
GS_DEVICE void store_pairs(const TileArgs& args, const Consumer& consumer, const WorkItem& item,
                           const SubtileCoord& coord, const PackedSubtile& packed, bool gated) {
  const Epilogue& epilogue = args.epilogue;
  const int on_a = 16 * consumer.warp();
  const int token = item.token + coord.token + (Tile::kWeightsOnA ? 0 : on_a) + consumer.lane() / 4;
  const int channel =
      channel_of(gated, item.row + coord.row + (Tile::kWeightsOnA ? on_a : 0)) + consumer.lane() % 4 * 2;
  uint16_t* out = static_cast<uint16_t*>(epilogue.out) + item.token_batch * epilogue.out_batch_stride +
                  token * epilogue.out_stride + channel;
#pragma unroll
  for (int i = 0; i < PackedSubtile::kCount; ++i) {
    const uint32_t pair = Tile::kWeightsOnA ? ptx::movmatrix_transpose(packed.words[i]) : packed.words[i];
    const int down = Subtile::token_offset(2 * i);
    const int across = channel_of(gated && !Subtile::is_second(2 * i), Subtile::row_offset(2 * i));
    if (token + down < item.token_end && channel + across < args.out_channels &&
        !(gated && Subtile::is_second(2 * i))) {
      *reinterpret_cast<uint32_t*>(out + down * epilogue.out_stride + across) = pair;
    }
  }
}

constexpr uint32_t kAllSubtiles = ~0U;

// What one warp has to store of a tile.
template <class Scheduler>
struct OutputTile {
  // Whether an item's tokens may end early in a large tile, with another item's after them.
  static constexpr bool kIsRagged = Tile::kThroughput && !Scheduler::kMapEndsWithTokens;

  WorkItem item;
  uint32_t owned;  // a bit for each subtile: split-K deals them out

  GS_DEVICE bool owns(int index) const { return (owned >> index & 1) != 0; }

  // Whether a subtile has this many tokens to store. Unless tiles are ragged, the stores clip it instead.
  GS_DEVICE bool has_tokens(const SubtileCoord& coord, int count) const {
    if constexpr (kIsRagged) return item.token + coord.token + count <= item.token_end;
    return !Tile::kIsElastic || item.token + coord.token < item.token_end;
  }
};

// The `Store` of a TileEpilogue, for 16-bit outputs. A generation's own store has the same members.
class DirectStore {
 public:
  static constexpr int kBatch = Tile::kSubtiles;

  GS_DEVICE DirectStore(const TileArgs& args, const Consumer& consumer) : args_(args), consumer_(consumer) {}

  GS_DEVICE bool takes_batches() const { return args_.stores_pairs != 0; }

  // Subtiles `first` and on, for a `first` that the compiler knows.
  template <class Output>
  GS_DEVICE void store_batch(const Output& output, int first, const PackedSubtile (&batch)[kBatch], bool gated) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!output.owns(first + i)) continue;
      store_pairs(args_, consumer_, output.item, SubtileCoord(consumer_, first + i), batch[i], gated);
    }
  }

  // From a rolled loop, if `stores_pairs` holds.
  template <class Output>
  GS_DEVICE void store_one(const Output& output, const SubtileCoord& coord, const PackedSubtile& packed) const {
    store_pairs(args_, consumer_, output.item, coord, packed, args_.rows.gated);
  }

  // Before the CTA ends.
  GS_DEVICE void drain() const {}

 private:
  const TileArgs& args_;
  Consumer consumer_;
};

}  // namespace gs
