// Left to themselves, two FP8 warpgroups can fall into step: they multiply together, and then both add while the tensor
// cores idle. Strict turns gain 1 to 4% on large tiles with block scales, and nothing on the others.
#pragma once

#include "gemm/tensor_core/ring.h"

namespace gs {

class Turns {
 public:
  static constexpr bool kAreTaken = Tile::kHasBlockScales && !Tile::kWeightsOnA && Tile::kThroughput &&
                                    Tile::kRowGroups == 2 && Tile::kSumRegisters >= 96;

  GS_DEVICE explicit Turns(const Consumer& consumer) : group_(consumer.row_group) {}

  GS_DEVICE void take() const {
    if constexpr (kAreTaken) ptx::sync_threads(kFirstBarrier + group_, 2 * kWarpgroupThreads);
  }
  GS_DEVICE void pass() const {
    if constexpr (kAreTaken) ptx::signal_threads(kFirstBarrier + 1 - group_, 2 * kWarpgroupThreads);
  }

  // Before the block's first part, and after its last.
  GS_DEVICE void open() const {
    if (group_ == 1) pass();
  }
  GS_DEVICE void close() const {
    if (group_ == 0) take();
  }

  GS_DEVICE void sit_out_stage() const {
#pragma unroll
    for (int part = 0; part < Tile::kStageParts; ++part) {
      take();
      pass();
    }
  }

 private:
  static constexpr int kFirstBarrier = 6;  // after the warpgroups' own

  int group_;
};

}  // namespace gs
