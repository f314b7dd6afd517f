// Warpgroups that end a tile together leave the tensor cores idle while they all store it. So the others pause a few
// stages before the end, and the first gets there alone. It then stores while they multiply, and the other way round.
#pragma once

#include "kernels/gemm/sm90/config.h"
#include "kernels/primitives/named_barrier.h"

namespace gs {

class HeadStart {
 public:
  // It gains 1 to 3% where one warpgroup can keep the tensor cores busy, which it cannot in FP8. Small tiles
  // and dense 4-bit ones gain nothing, and the widest 4-bit ones lose.
  GS_DEVICE static constexpr int stages_for(bool is_grouped) {
    if (!Tile::kThroughput || Tile::kRowGroups == 1 || !is_16_bit(Tile::kType)) return 0;
    if (Tile::kMainLoop == MainLoop::kDirect) return Sm90::kAccumulatorRegisters >= 96 ? 3 : 0;
    return is_grouped && is_four_bit(Tile::kWeights) && Tile::kN <= 160 ? 2 : 0;
  }

  HeadStart() = default;

  GS_DEVICE HeadStart(const Sm90Args& args, const Consumer& consumer, const WorkItem& item, int stages)
      : is_used_(stages > 0), leads_(uniform(consumer.row_group) == 0) {
    const bool all_have_tokens = Tile::kWeightsOnA || item.token_end - item.token > Tile::kM - 64 * Tile::kMBlocks;
    // With items shorter than the ring, the leader could arrive twice before the others wait. With a lead longer than
    // the ring, it would wait for a stage that they hold.
    if (is_used_ && all_have_tokens && item.stages() >= args.stages) {
      meets_at_ = uniform(leads_ ? 1 : min(stages, args.stages));
    }
  }

  // Before each stage, which `left` includes.
  GS_DEVICE void keep(int left) const {
    if (is_used_) ptx::named_barrier_pass(kBarrier, 32 * Tile::kConsumerWarps, left == meets_at_, !leads_);
  }

 private:
  static constexpr int kBarrier = 1;

  bool is_used_ = false;
  bool leads_ = false;
  int meets_at_ = 0;
};

}  // namespace gs
