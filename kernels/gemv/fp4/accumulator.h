// A thread's accumulators in the FP4 GEMV. It follows Fp4Loader through the same items, a step behind.
#pragma once

#include "kernels/epilogue/epilogue_math.h"
#include "kernels/gemv/fp4/dot.h"
#include "kernels/gemv/fp4/thread_map.h"
#include "kernels/primitives/named_barrier.h"

namespace gs {

class Fp4Accumulator {
 public:
  // Items use the two halves in turn, so that one barrier for each is enough.
  using WarpSums = float[2][kGemvThreads / 32][kFp4Rows];

  GS_DEVICE Fp4Accumulator(const Fp4GemvArgs& args, WarpSums& warp_sums)
      : args_(args), warp_sums_(warp_sums), map_{args}, item_(map_.first_item()), rounds_left_(args.rounds) {}

  GS_DEVICE bool is_done() const { return item_ >= args_.items; }

  GS_DEVICE void accumulate(const Fp4Step& step, bool exists) {
    if (exists) add_doubled_products(step, sums_);
    if (--rounds_left_ == 0) end_item();
  }

 private:
  static constexpr unsigned kAllLanes = 0xFFFFFFFF;

  GS_DEVICE static int slot() { return static_cast<int>(threadIdx.x) % kFp4Rows; }

  // Over kLanes adjacent lanes, each getting the total of another of the sums from `first` on. A lane keeps one of two
  // halves' totals and gives its partner the other.
  template <int kLanes>
  GS_DEVICE float traded_total(int first) const {
    if constexpr (kLanes == 1) {
      return sums_[first];
    } else {
      const float lower = traded_total<kLanes / 2>(first);
      const float upper = traded_total<kLanes / 2>(first + kLanes / 2);
      const bool is_upper = (threadIdx.x & kLanes / 2) != 0;
      return (is_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, is_upper ? lower : upper, kLanes / 2);
    }
  }

  // Of the row in this thread's slot.
  GS_DEVICE float team_total() const {
    float total = traded_total<kFp4Rows>(0);
#pragma unroll
    for (int distance = kFp4Rows; distance < 32; distance *= 2) {
      if (distance < map_.team_threads()) total += __shfl_xor_sync(kAllLanes, total, distance);
    }
    if (map_.team_threads() <= 32) return total;

    auto& sums = warp_sums_[items_ended_ % 2];
    if (threadIdx.x % 32 < kFp4Rows) sums[threadIdx.x / 32][slot()] = total;
    ptx::named_barrier_sync(1 + map_.place_in_block(), map_.team_threads());
    const int warps = map_.team_threads() / 32;
    total = 0;
#pragma unroll 1
    for (int warp = 0; warp < warps; ++warp) total += sums[map_.place_in_block() * warps + warp][slot()];
    return total;
  }

  // The epilogue is long and an item has few outputs, so the threads of a team hold them in rotation, and all are
  // finished together.
  GS_DEVICE void end_item() {
    const float total = team_total();
    const int last_holder = min(map_.team_threads(), 32) / kFp4Rows - 1;
    const int holder = static_cast<int>(items_ended_++) & last_holder;
    if (map_.place_in_team() / kFp4Rows == holder) {
      held_total_ = total;
      held_item_ = item_;
    }
    item_ += map_.between_items();
    rounds_left_ = args_.rounds;
#pragma unroll
    for (float& sum : sums_) sum = 0;
    if ((holder == last_holder || is_done()) && held_item_ >= 0) finish_held();
  }

  GS_DEVICE void finish_held() {
    const Fp4Place place = map_.place_of(held_item_);
    const int row = place.first_row + (slot() << args_.units.spread_log2);
    held_item_ = -1;
    const RowOrder ungated = {args_.units.order.channels, false, false};
    if (row >= ungated.channels) return;
    finish_output(args_.epilogue, ungated, place.batch, place.token, row, held_total_ * kDoubledProductFactor, 0);
  }

  const Fp4GemvArgs& args_;
  WarpSums& warp_sums_;
  Fp4ThreadMap map_;
  int item_;
  int rounds_left_;
  uint32_t items_ended_ = 0;
  float sums_[kFp4Rows] = {};
  float held_total_ = 0;
  int held_item_ = -1;
};

}  // namespace gs
