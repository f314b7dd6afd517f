// Work items from the tile map, or from the expert ids themselves. The launch decides the schedule: with a cluster per
// item it is static, with fewer persistent, and with a counter those take the next item that nobody has.
#pragma once

#include "kernels/args/grouped_tiles.h"
#include "kernels/gemm/tile/epilogue_ops.h"
#include "kernels/gemm/tile/scheduler.h"
#include "kernels/primitives/pdl.h"

namespace gs {

// Passes the indices that one thread claims to all warps. An entry's top bit tells its lap.
template <class Args, int kClaimingThread>
class WorkQueue {
 public:
  GS_DEVICE static void clear(const Args& args) {
    if (args.work_counter != nullptr && threadIdx.x < kWorkQueueLength) entries(args)[threadIdx.x] = 0;
  }

  // An item ahead of its use, which hides the atomic's latency. These are predicated by hand: around a branch, the
  // compiler would take the main loop to be divergent.
  GS_DEVICE void claim(const Args& args) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, %3; @p atom.global.add.u32 %0, [%1], 1; }"
                 : "+r"(claimed_)
                 : "l"(args.work_counter), "r"(threadIdx.x), "n"(kClaimingThread)
                 : "memory");
  }

  GS_DEVICE int take(const Args& args, uint32_t iteration) const {
    const uint32_t entry = shared_address(args.core.shared.bytes + iteration % kWorkQueueLength * 4);
    const uint32_t tag = iteration / kWorkQueueLength % 2 == 0 ? kTag : 0;
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, %3; @p st.volatile.shared.u32 [%0], %1; }" ::"r"(entry),
                 "r"(tag | (claimed_ + gridDim.x)), "r"(threadIdx.x), "n"(kClaimingThread)
                 : "memory");
    uint32_t word;
    do {
      asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(word) : "r"(entry) : "memory");
      word = uniform(word);
    } while ((word & kTag) != tag);
    return static_cast<int>(word & ~kTag);
  }

 private:
  static constexpr uint32_t kTag = 0x80000000;

  GS_DEVICE static uint32_t* entries(const Args& args) { return shared_at<uint32_t>(args.core.shared.bytes); }

  uint32_t claimed_ = 0;
};

template <class Args>
GS_DEVICE bool sums_experts_in_cluster(const Args& args) {
  return Tile::kTokens == kSlotTileRows && args.token_sum.top_k != 0;
}

// kClaimingThread steals the work, so its warp must be the one that runs furthest ahead.
template <class Args, int kClaimingThread>
class GroupedScheduler : public WholeTiles {
 public:
  static constexpr bool kMapEndsWithTokens = false;

  // By every thread, before the CTA's first barrier.
  GS_DEVICE static void init(const Args& args) { WorkQueue<Args, kClaimingThread>::clear(args); }

  GS_DEVICE explicit GroupedScheduler(const Args& /*args*/) : index_(ptx::cluster_index()) {}

  GS_DEVICE bool next(const Args& args, WorkItem& item) {
    if (iteration_ == 0 && args.schedule_is_ready == 0) ptx::pdl_wait();
    if (scales_partials(args)) return iteration_++ == 0 && choice_of_token(args, item);
    const Band band = advance(args);
    if (band.expert < 0) return false;
    const GroupedItem<int> found = item_in(band, index_, args.weight_tiles.value, Tile::kTokens);
    // A pair of CTAs that load their tokens together take neighbouring weight rows.
    const bool is_pair = Tile::kThroughput && args.core.multicast != Multicast::kNone;
    const int weight_tile = is_pair ? 2 * found.weight_tile + ptx::rank_in_cluster() : found.weight_tile;
    item = {band.expert, 0, weight_tile * Tile::kRows, found.first_row, found.row_limit};
    take_share_of_k(args.core, args.k_steps, item);
    return true;
  }

  GS_DEVICE static bool scales_partials(const Args& args) { return sums_experts_in_cluster(args); }

  // An expert that is not here is dropped by selection: its weight may be NaN.
  GS_DEVICE void scale_partial(const Args& args, const Consumer& consumer, const SubtileCoord& coord,
                               Subtile& subtile) const {
    apply_scale_bias(args.core, coord, subtile, consumer.slice == 0);
#pragma unroll
    for (float& value : subtile.values) value = is_here_ ? value * weight_ : 0;
  }

 private:
  GS_DEVICE Band advance(const Args& args) {
    const int iteration = iteration_++;
    if (args.work_counter != nullptr) {
      if (iteration > 0) index_ = queue_.take(args, iteration - 1);
      queue_.claim(args);
    } else if (iteration > 0) {
      index_ += ptx::cluster_count();
    }
    if (index_ >= args.items) return {-1, 0, 0, 0};
    const Band band = args.schedule.band_at(args.weight_tiles.quotient(index_));
    return {uniform(band.expert), uniform(band.first_row), uniform(band.row_limit), uniform(band.first_tile)};
  }

  GS_DEVICE bool choice_of_token(const Args& args, WorkItem& item) {
    const TokenSum& sum = args.token_sum;
    const int token = args.weight_tiles.quotient(index_);
    const int slot = token * sum.top_k + ptx::rank_in_cluster();
    const int32_t id = args.schedule.slots.ids[slot];
    const int expert = args.schedule.slots.local(id);
    weight_ = sum.weights != nullptr ? sum.weights[slot] : 1;
    is_here_ = expert >= 0;
    if (args.schedule.slots.is_bad(id) && threadIdx.x == 0 && sum.flags != nullptr) atomicOr(sum.flags, kFlagBadIndex);
    const int row = args.weight_tiles.remainder(index_) * Tile::kRows;
    item = {max(expert, 0), 0, row, token, token + 1, 0, is_here_ ? args.k_steps : 0};
    return true;
  }

  int index_;
  int iteration_ = 0;
  WorkQueue<Args, kClaimingThread> queue_;
  float weight_ = 0;
  bool is_here_ = false;
};

}  // namespace gs
