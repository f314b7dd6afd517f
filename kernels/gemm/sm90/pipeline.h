// The ring of stages in shared memory, and the mbarriers around it.
//
// A stage's `full` barrier takes the leading loader's arrival with the bytes that it expects, and an arrival from each
// thread that fills it without TMA. Its `empty` barrier takes one from each consumer warp, and with multicast from the
// other CTA's too, since either CTA's loader writes into both.
#pragma once

#include "kernels/gemm/sm90/config.h"
#include "kernels/primitives/sm90/mbarrier.h"

namespace gs {

struct Barriers {
  static constexpr int kStageBytes = 16;

  uint32_t base;

  GS_DEVICE explicit Barriers(const Sm90Args& args) : base(shared_address(args.shared.barriers)) {}
  GS_DEVICE uint32_t reduction() const { return base; }
  GS_DEVICE uint32_t scale_bias_full() const { return base + 8; }
  GS_DEVICE uint32_t scale_bias_empty() const { return base + 16; }
  GS_DEVICE uint32_t ring_idle() const { return base + 24; }
  GS_DEVICE uint32_t pdl_done() const { return base + 32; }
  GS_DEVICE uint32_t full(int slot) const { return base + 8 * Sm90Shape::kOtherBarriers + kStageBytes * slot; }
  GS_DEVICE uint32_t empty(int slot) const { return full(slot) + 8; }
};

struct PipelineState {
  int slot = 0;
  int phase = 0;

  GS_DEVICE void advance(int stages) {
    if (++slot == stages) {
      slot = 0;
      phase ^= 1;
    }
  }
};

}  // namespace gs
