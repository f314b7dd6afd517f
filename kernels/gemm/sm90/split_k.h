// Split-K through distributed shared memory: adds up, in a fixed order, a K that a CTA's warpgroups and a cluster's
// CTAs have split.
//
// Each partial of a tile has one owner among those warpgroups. The others write theirs into the owner's reduction
// buffer. Its barrier counts the bytes from other CTAs and the warps of its own, so no CTA waits longer than it must.
#pragma once

#include "kernels/gemm/sm90/pipeline.h"
#include "kernels/gemm/tile/subtile.h"
#include "kernels/primitives/sm90/cluster.h"

namespace gs {

GS_DEVICE bool splits_k(const Sm90Args& args) { return Tile::kSlices > 1 || args.split_k.value > 1; }
GS_DEVICE int rank_in_split(const Sm90Args& args) { return args.split_k.value > 1 ? ptx::rank_in_cluster() : 0; }

// By one thread.
GS_DEVICE void init_reduction(const Sm90Args& args) {
  if (!splits_k(args)) return;
  const Barriers barriers(args);
  const int owned = args.split_k.quotient(Sm90::kPartials + args.split_k.value - 1 - rank_in_split(args));
  ptx::mbarrier_init(barriers.ring_idle(), Tile::kConsumerWarps * args.split_k.value);
  ptx::mbarrier_init(barriers.reduction(), 1 + (Tile::kSlices > 1 ? 32 * Tile::kConsumerWarps : 0));
  ptx::mbarrier_arrive_expect_tx(barriers.reduction(),
                                 owned * (args.split_k.value - 1) * Tile::kSlices * Sm90::kPartialBytes);
}

// A thread's way through the partials of its subtiles. Their owners go round the CTAs, then round their slices.
class PartialCursor {
 public:
  GS_DEVICE PartialCursor(const Sm90Args& args, const Consumer& consumer)
      : ctas_(args.split_k.value), own_place_(consumer.slice * ctas_ + rank_in_split(args)) {
    const int thread = consumer.row_group * kWarpgroupThreads + consumer.thread;
    const int partial = uniform(thread / Sm90::kPartialThreads) * Tile::kSubtiles;
    rank_ = args.split_k.remainder(partial);
    slot_ = args.split_k.quotient(partial);
    buffer_ = args.shared.reduction + thread % Sm90::kPartialThreads * 16;
  }

  GS_DEVICE void advance() {
    if (++rank_ < ctas_) return;
    rank_ = 0;
    ++slot_;
  }

  GS_DEVICE int owner_rank() const { return rank_; }
  GS_DEVICE bool is_ours() const { return owner_place() == own_place_; }
  GS_DEVICE int senders() const { return ctas_ * Tile::kSlices - 1; }
  GS_DEVICE int offset_of(int sender) const { return buffer_ + (slot_ * senders() + sender) * Sm90::kPartialBytes; }
  GS_DEVICE int own_offset() const { return offset_of(own_place_ - (own_place_ > owner_place() ? 1 : 0)); }

 private:
  GS_DEVICE int owner_place() const { return static_cast<uint32_t>(slot_) % Tile::kSlices * ctas_ + rank_; }

  int ctas_;
  int own_place_;
  int rank_;
  int slot_;
  int buffer_;
};

GS_DEVICE void send_partial(const Sm90Args& args, const PartialCursor& partial, const Subtile& subtile) {
  if (Tile::kSlices > 1 && partial.owner_rank() == rank_in_split(args)) {
    return write_values(shared_at<float4>(partial.own_offset()), Sm90::kPartialThreads, subtile.values);
  }
  const uint32_t to = ptx::mapa(shared_address(partial.own_offset()), partial.owner_rank());
  const uint32_t barrier = ptx::mapa(Barriers(args).reduction(), partial.owner_rank());
#pragma unroll
  for (int i = 0; i < Subtile::kValues; i += 4) {
    ptx::st_async_v4(to + i * 4 * Sm90::kPartialThreads, subtile.values + i, barrier);
  }
}

// Returns a bit for each subtile that this warp owns, whose accumulators are then the totals. A CTA does this once.
GS_DEVICE uint32_t reduce_split_k(const Sm90Args& args, const Consumer& consumer, Accumulators& acc) {
  const PartialCursor first(args, consumer);
  const Barriers barriers(args);
  if (args.shared.reduces_in_ring()) {
    const bool arrives = consumer.lane() < args.split_k.value;
    ptx::mbarrier_arrive_cluster(ptx::mapa(barriers.ring_idle(), arrives ? consumer.lane() : 0), arrives);
    ptx::mbarrier_wait(barriers.ring_idle(), 0);
  }
  uint32_t owned = 0;
  PartialCursor partial = first;
#pragma unroll
  for (int index = 0; index < Tile::kSubtiles; ++index, partial.advance()) {
    if (partial.is_ours()) {
      owned |= 1U << index;
    } else {
      send_partial(args, partial, Subtile::at(acc, index));
    }
  }
  if constexpr (Tile::kSlices > 1) ptx::mbarrier_arrive(barriers.reduction());
  if (owned == 0) return 0;

  ptx::mbarrier_wait(barriers.reduction(), 0);
  partial = first;
#pragma unroll
  for (int index = 0; index < Tile::kSubtiles; ++index, partial.advance()) {
    if (!partial.is_ours()) continue;
    Subtile subtile = Subtile::at(acc, index);
#pragma unroll(Tile::kSubtiles == 1 ? 4 : 1)
    for (int sender = 0; sender < partial.senders(); ++sender) {
      add_values(subtile.values, shared_at<float4>(partial.offset_of(sender)), Sm90::kPartialThreads);
    }
    subtile.put(acc, index);
  }
  return owned;
}

}  // namespace gs
