// Left to themselves, two FP8 warpgroups can fall into step: they multiply together, and then both add while the tensor
// cores idle. Ping-pong, where they alternate strictly, gains 1 to 4% on large tiles with block scales, and nothing on
// the others.
#pragma once

#include "kernels/gemm/sm90/config.h"
#include "kernels/primitives/named_barrier.h"

namespace gs {

class PingPongBarrier {
 public:
  static constexpr bool kEnabled = Tile::kHasBlockScales && !Tile::kWeightsOnA && Tile::kThroughput &&
                                   Tile::kRowGroups == 2 && Sm90::kAccumulatorRegisters >= 96;

  GS_DEVICE explicit PingPongBarrier(const Consumer& consumer) : group_(consumer.row_group) {}

  GS_DEVICE void wait() const {
    if constexpr (kEnabled) ptx::named_barrier_sync(kFirstBarrier + group_, 2 * kWarpgroupThreads);
  }
  GS_DEVICE void arrive() const {
    if constexpr (kEnabled) ptx::named_barrier_arrive(kFirstBarrier + 1 - group_, 2 * kWarpgroupThreads);
  }

  // Before the CTA's first part, and after its last.
  GS_DEVICE void open() const {
    if (group_ == 1) arrive();
  }
  GS_DEVICE void close() const {
    if (group_ == 0) wait();
  }

  GS_DEVICE void skip_stage() const {
#pragma unroll
    for (int part = 0; part < Sm90::kStageParts; ++part) {
      wait();
      arrive();
    }
  }

 private:
  static constexpr int kFirstBarrier = 6;  // after the warpgroups' own

  int group_;
};

}  // namespace gs
