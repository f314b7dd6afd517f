// What all tile schedulers have in common. Their contract is in tensor_core/scheduler.h.
#pragma once

#include "kernels/gemm/tile/subtile.h"
#include "kernels/primitives/cluster.h"

namespace gs {

// For schedulers that never share a tile between clusters.
struct WholeTiles {
  // Says whether this warpgroup is the one to store the tile. If so, it then holds the total over all of K.
  template <class Args>
  GS_DEVICE bool fixup(const Args& /*args*/, const Consumer& /*consumer*/, const WorkItem& /*item*/,
                       Accumulators& /*acc*/) const {
    return true;
  }

  // Whether a cluster's CTAs hold different products. Each then scales its own before they are added, in place of the
  // epilogue.
  template <class Args>
  GS_DEVICE static bool scales_partials(const Args& /*args*/) {
    return false;
  }
  template <class Args>
  GS_DEVICE void scale_partial(const Args& /*args*/, const Consumer& /*consumer*/, const SubtileCoord& /*coord*/,
                               Subtile& /*subtile*/) const {}
};

// Schedulers place tokens as if every tile had its full width.
template <class Scheduler, class Args>
GS_DEVICE bool next_item(Scheduler& scheduler, const Args& args, WorkItem& item) {
  if (!scheduler.next(args, item)) return false;
  if constexpr (Tile::kIsElastic) {
    item.token = static_cast<int>(static_cast<uint32_t>(item.token) / Tile::kTokens) * args.core.tile_tokens;
    item.token_end = min(item.token + args.core.tile_tokens, item.token_end);
  }
  return true;
}

// Gives the item this CTA's part of K.
GS_DEVICE void take_share_of_k(const TileArgs& args, int steps, WorkItem& item) {
  const int rank = args.split_k.value > 1 ? ptx::rank_in_cluster() : 0;
  item.step_begin = args.split_k.quotient(steps * rank);
  item.step_end = args.split_k.quotient(steps * (rank + 1));
}

// The scheduler's part between a main loop and its split-K reduction. False if another cluster stores the tile.
template <class Scheduler, class Args>
GS_DEVICE bool fixup_tile(const Scheduler& scheduler, const Args& args, const Consumer& consumer, const WorkItem& item,
                          Accumulators& acc) {
  if (!scheduler.fixup(args, consumer, item, acc)) return false;
  if (Scheduler::scales_partials(args)) {
    update_subtiles(consumer, acc, [&](const SubtileCoord& coord, Subtile& subtile) {
      scheduler.scale_partial(args, consumer, coord, subtile);
    });
  }
  return true;
}

}  // namespace gs
