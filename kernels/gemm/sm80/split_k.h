// Adds up a split K in a fixed order, without clusters: a CTA's slices through shared memory, and the CTAs of one tile
// through the workspace.
//
// No CTA waits for another, so nothing hangs when only part of the grid is resident: whichever arrives last adds all
// the parts, by rank. The workspace may hold anything, and clearing its counters would cost a launch. So a counter is
// valid only while its upper 56 bits are kArrivalsTag. Each CTA tags it, if nobody has, long before it arrives, and the
// last to arrive takes the tag off again.
#pragma once

#include "kernels/gemm/sm80/config.h"
#include "kernels/gemm/tile/subtile.h"
#include "kernels/primitives/cluster.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/named_barrier.h"

namespace gs {

// No kernel leaves this behind as data: each half is a NaN with a payload.
constexpr uint64_t kArrivalsTag = 0x7FD3FFA97FC6B500;
constexpr uint64_t kArrivalsCountBits = 0xFF;

// Of a warpgroup's accumulators, in the order of write_values.
constexpr int kBlockVectors = Tile::kN / 8 * kWarpgroupThreads;
constexpr int kGroupVectors = Tile::kMBlocks * kBlockVectors;

GS_DEVICE void write_accumulators(float4* to, const Accumulators& acc) {
#pragma unroll
  for (int block = 0; block < Tile::kMBlocks; ++block) {
    write_values(to + block * kBlockVectors, kWarpgroupThreads, acc[block]);
  }
}

GS_DEVICE void add_accumulators(Accumulators& acc, const float4* from) {
#pragma unroll
  for (int block = 0; block < Tile::kMBlocks; ++block) {
    add_values(acc[block], from + block * kBlockVectors, kWarpgroupThreads);
  }
}

// By all threads, once the ring is idle. Slice 0 gets the totals.
GS_DEVICE void reduce_slices(const Sm80Args& args, const Consumer& consumer, Accumulators& acc) {
  const auto part = [&](int slice) {
    const int group = (slice - 1) * Tile::kRowGroups + consumer.row_group;
    return shared_at<float4>(args.shared.reduction) + group * kGroupVectors + consumer.thread;
  };
  if (consumer.slice > 0) write_accumulators(part(consumer.slice), acc);
  __syncthreads();
  if (consumer.slice > 0) return;
#pragma unroll
  for (int slice = 1; slice < Tile::kSlices; ++slice) add_accumulators(acc, part(slice));
}

class SplitKReduction {
 public:
  GS_DEVICE SplitKReduction(const Sm80Args& args, const Consumer& consumer) : args_(args), consumer_(consumer) {}

  // Before the main loop, which hides its latency.
  GS_DEVICE void tag_counter() const {
    if (args_.split_k.value == 1 || consumer_.slice > 0 || consumer_.thread > 0) return;
    const uint64_t found = ptx::load_relaxed(counter());
    if ((found & ~kArrivalsCountBits) != kArrivalsTag) ptx::compare_and_swap(counter(), found, kArrivalsTag);
  }

  // By slice 0. Says whether this warpgroup is the one to store the tile, and if so gives it the totals.
  GS_DEVICE bool reduce(Accumulators& acc) const {
    const int ranks = args_.split_k.value;
    if (ranks == 1) return true;
    write_accumulators(partial(ptx::rank_in_cluster()), acc);
    ptx::named_barrier_sync(consumer_.barrier_id(), kWarpgroupThreads);
    bool is_last = false;
    if (consumer_.thread == 0) {
      is_last = ptx::atomic_add_acq_rel(counter(), 1) == kArrivalsTag + ranks - 1;
      if (is_last) *counter() = 0;
    }
    if (!ptx::named_barrier_any(consumer_.barrier_id(), kWarpgroupThreads, is_last)) return false;
#pragma unroll
    for (auto& block : acc) {
#pragma unroll
      for (float& sum : block) sum = -0.0F;  // adds to anything without a trace, even to -0
    }
#pragma unroll(kRanksInFlight)
    for (int rank = 0; rank < ranks; ++rank) add_accumulators(acc, partial(rank));
    return true;
  }

 private:
  static constexpr int kRanksInFlight = Tile::kMBlocks * Tile::kN <= 16 ? 4 : 1;

  GS_DEVICE uint64_t* counter() const {
    return args_.split.arrivals + ptx::cluster_index() * Tile::kRowGroups + consumer_.row_group;
  }

  GS_DEVICE float4* partial(int rank) const {
    const int group = (ptx::cluster_index() * args_.split_k.value + rank) * Tile::kRowGroups + consumer_.row_group;
    return reinterpret_cast<float4*>(args_.split.partials) + group * kGroupVectors + consumer_.thread;
  }

  const Sm80Args& args_;
  const Consumer& consumer_;
};

}  // namespace gs
