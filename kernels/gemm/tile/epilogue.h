// The epilogue of one tile: from a warpgroup's accumulators, through scales, bias and the nonlinearity, to the output.
#pragma once

#include "kernels/gemm/tile/direct_store.h"
#include "kernels/gemm/tile/epilogue_ops.h"
#include "kernels/gemm/tile/fp8_block_store.h"

namespace gs {

// `Store` is DirectStore, or a generation's own.
template <class Scheduler, class Tokens, class Store, class Args>
class TileEpilogue {
 public:
  // `owned` has a bit for each subtile that is this warp's to store.
  GS_DEVICE TileEpilogue(const Args& args, const Consumer& consumer, const WorkItem& item, uint32_t owned)
      : args_(args), core_(args.core), consumer_(consumer), output_{item, owned}, store_(args.core, consumer) {}

  GS_DEVICE void run(Accumulators& acc) {
    const bool writes_blocks = Tile::kWritesFp8Blocks && core_.out_scales != nullptr;
    if (core_.has_general_epilogue != 0 || !(store_.takes_batches() || writes_blocks)) return run_general(acc);
    if (!Scheduler::scales_partials(args_)) {
      apply_scale_bias_to(core_, [&](const auto& body) { update_subtiles(consumer_, acc, body); });
    }
    if (core_.rows.gated) {
      update_subtiles(consumer_, acc, [&](const SubtileCoord& coord, Subtile& subtile) {
        if (output_.has_tokens(coord, 1)) apply_swiglu(core_.epilogue, subtile);
      });
      if constexpr (Tile::kWritesFp8Blocks) {
        if (writes_blocks) return store_fp8_blocks(core_, consumer_, output_.item, acc[0]);
      }
      store_unrolled(acc, true);
    } else {
      store_unrolled(acc, false);
    }
  }

 private:
  // The common cases in a straight line, since the tensor cores idle meanwhile.
  GS_DEVICE void store_unrolled(const Accumulators& acc, bool gated) const {
#pragma unroll
    for (int first = 0; first < Tile::kSubtiles; first += Store::kBatch) {
      bool is_needed = false;
      for_each_in_batch<Store::kBatch>(
          first, [&](int, int index) { is_needed |= output_.has_tokens(SubtileCoord(consumer_, index), 1); });
      if (!is_needed) continue;
      PackedSubtile batch[Store::kBatch];
      with_out_format(core_, [&](Format type) {
        for_each_in_batch<Store::kBatch>(first,
                                         [&](int i, int index) { batch[i].narrow(type, Subtile::at(acc, index)); });
      });
      store_.store_batch(output_, first, batch, gated);
    }
  }

  // A rolled loop, which keeps the many options from multiplying the code.
  GS_DEVICE void run_general(const Accumulators& acc) {
    const WorkItem& item = output_.item;
#pragma unroll 1
    for (int index = 0; index < Tile::kSubtiles; ++index) {
      const SubtileCoord coord(consumer_, index);
      if (!output_.owns(index) || item.token + coord.token >= item.token_end ||
          channel_of(core_.rows.gated, item.row + coord.row) >= core_.out_channels) {
        continue;
      }
      Subtile subtile;
      subtile.take(acc, index);
      if (!Scheduler::scales_partials(args_)) apply_general_epilogue<Tokens>(args_, item, coord, subtile);
      store_subtile(coord, subtile);
    }
  }

  GS_DEVICE void store_subtile(const SubtileCoord& coord, const Subtile& subtile) {
    if (core_.stores_pairs == 0) return store_values(core_, output_.item, coord, subtile);
    PackedSubtile packed;
    with_out_format(core_, [&](Format type) { packed.narrow(type, subtile); });
    store_.store_one(output_, coord, packed);
  }

  const Args& args_;
  const TileArgs& core_;
  Consumer consumer_;
  OutputTile<Scheduler> output_;
  Store store_;
};

}  // namespace gs
