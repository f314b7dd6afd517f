// The loader warps' side of the ring: waiting for an empty stage, and filling it.
#pragma once

#include "kernels/gemm/sm90/tma_loaders.h"
#include "kernels/primitives/cp_async.h"

namespace gs {

template <class Tokens>
constexpr bool kIsContiguous = false;
template <>
constexpr bool kIsContiguous<ContiguousTokens> = true;

template <class Tokens, class Args>
class StageWriter {
 public:
  GS_DEVICE StageWriter(const Args& args, int thread)
      : args_(args), core_(args.core), barriers_(args.core), thread_(thread) {}

  // Does what may be done before pdl_wait, and returns the first step not yet loaded.
  // Copies land in order, so more weights than that would only hold the first tokens up.
  GS_DEVICE int start_weights(const WorkItem& item) {
    if (item.step_begin < item.step_end && Tokens::expected_bytes(args_, item) != 0 && leads()) {
      token_tma(core_, item).prefetch_tensor_map();
    }
    const int ring_end = core_.constant_weights != 0 ? min(item.step_begin + core_.stages, item.step_end) : 0;
    const WeightLoader weights(core_, item);
    int step = item.step_begin;
#pragma unroll 1
    for (bool has_ended = false; step < ring_end && !has_ended; ++step) {
      load_weight_side(weights, item, step, step - item.step_begin, stage_bytes(item), weights.kind(core_));
      // Several warps might disagree on where they stopped, and one that quantises would wait for each stage's tokens.
      has_ended = Sm90::kLoaderThreads == 32 && !Tile::kQuantizesTokens &&
                  __any_sync(~0U, ptx::mbarrier_test(barriers_.pdl_done(), 0));
    }
    return step;
  }

  // Of the steps before `loaded_end`, only the tokens are still to load.
  GS_DEVICE void load_item(const WorkItem& item, int loaded_end, PipelineState& ring) {
    const WeightLoader weights(core_, item);
    const int bytes = stage_bytes(item);
    const auto load_stages = [&](CopyKind of_weights, const auto& load_tokens) {
#pragma unroll 1
      for (int step = item.step_begin; step < item.step_end; ++step, ring.advance(core_.stages)) {
        if (step >= loaded_end) {
          ptx::mbarrier_wait(barriers_.empty(ring.slot), ring.phase ^ 1);
          load_weight_side(weights, item, step, ring.slot, bytes, of_weights);
        }
        load_tokens(step, ring.slot);
      }
    };
    if constexpr (kHasOwnLoops) {
      const auto tokens = token_tma(core_, item);
      const auto loads = [&](CopyKind of_weights, CopyKind of_tokens) {
        if (weights.kind(core_) != of_weights || tokens.kind() != of_tokens) return false;
        load_stages(of_weights, [&](int step, int slot) {
          if (leads()) tokens.load(token_stage(core_, slot), step, barriers_.full(slot), of_tokens);
        });
        return true;
      };
      if (Tile::kThroughput && loads(CopyKind::kPlain, CopyKind::kPlain)) return;
      if (loads(CopyKind::kEvictFirst, CopyKind::kPlain)) return;
      if (Tile::kThroughput && !Tile::kDecodes && loads(CopyKind::kMulticast, CopyKind::kPlain)) return;
      if (Tile::kThroughput &&
          (loads(CopyKind::kPlain, CopyKind::kMulticast) || loads(CopyKind::kEvictFirst, CopyKind::kMulticast)))
        return;
    }
    tokens_.begin(args_, item, thread_);
    load_stages(weights.kind(core_), [&](int step, int slot) { load_token_side(item, step, slot); });
  }

  // Before the loader warps end.
  GS_DEVICE void drain(PipelineState& ring) const {
    if (Tile::kThroughput && core_.multicast != Multicast::kNone) {
      // The other CTA's consumers arrive on these barriers, which must outlive that.
#pragma unroll 1
      for (int i = 0; i < core_.stages; ++i, ring.advance(core_.stages)) {
        ptx::mbarrier_wait(barriers_.empty(ring.slot), ring.phase ^ 1);
      }
    }
    if constexpr (Tokens::kUsesCpAsync) ptx::cp_async_wait_all();
  }

 private:
  // Choosing the kinds of copy at every stage takes the leader 480 cycles, more than a small tile's products do. There
  // the usual kinds get loops of their own.
  static constexpr bool kHasOwnLoops =
      kIsContiguous<Tokens> && (!Tile::kThroughput || Tile::kM * Tile::kLeastN * Tile::kChunks <= 128 * 160);

  // The election comes first: behind a test of the thread, it would make all that follows divergent.
  GS_DEVICE bool leads() const { return ptx::elect_one() && thread_ < 32; }

  GS_DEVICE int stage_bytes(const WorkItem& item) const {
    return WeightLoader::bytes(core_, item) + Tokens::expected_bytes(args_, item);
  }

  GS_DEVICE void load_weight_side(const WeightLoader& weights, const WorkItem& item, int step, int slot, int bytes,
                                  CopyKind kind) {
    if (leads()) {
      ptx::mbarrier_arrive_expect_tx(barriers_.full(slot), bytes);
      weights.load(core_, item, step, slot, barriers_.full(slot), kind);
    }
  }

  GS_DEVICE void load_token_side(const WorkItem& item, int step, int slot) {
    tokens_.load(args_, item, step, slot, barriers_.full(slot), thread_);
    if constexpr (Tokens::kUsesCpAsync) ptx::cp_async_mbarrier_arrive(barriers_.full(slot));
  }

  const Args& args_;
  const Sm90Args& core_;
  Barriers barriers_;
  int thread_;
  Tokens tokens_;
};

}  // namespace gs
