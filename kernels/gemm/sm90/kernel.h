// The Hopper GEMM from start to end: a warp-specialised kernel on TMA and wgmma. The knobs choose the weight format and
// the tile; a scheduler and a token loader make it dense or grouped. docs/architecture.md draws its warps.
//
//   loader warps          fill a ring of stages with weights and tokens
//   the scale warp        adds FP8 block scales to each stage, and loads each tile's scales and bias
//   consumer warpgroups   multiply the stages, reduce a split K, and run the epilogue
//
// Each role walks the same work items with a scheduler of its own, and meets the others only at mbarriers.
#pragma once

#include "kernels/gemm/sm90/block_scale_loader.h"
#include "kernels/gemm/sm90/mainloop.h"
#include "kernels/gemm/sm90/split_k.h"
#include "kernels/gemm/sm90/stage_writer.h"
#include "kernels/gemm/sm90/tma_store.h"
#include "kernels/gemm/tile/epilogue.h"
#include "kernels/gemm/tile/scheduler.h"
#include "kernels/primitives/pdl.h"

namespace gs {

template <bool kUsesTma>
struct StoreOf {
  using Type = DirectStore;
};
template <>
struct StoreOf<true> {
  using Type = TmaStore;
};

// A warp initialises one barrier at a time, whatever its lanes ask for, so all warps share the work.
template <class Tokens>
GS_DEVICE void init_barriers(const Sm90Args& args, int warp) {
  constexpr int kStageWarps = Tile::kThreads / 32 - 1;
  constexpr int kTokenThreads = Tokens::kUsesCpAsync || Tile::kQuantizesTokens ? Sm90::kLoaderThreads : 0;
  const Barriers barriers(args);
  if (warp == kStageWarps) {
    ptx::mbarrier_init(barriers.scale_bias_full(), 32);
    ptx::mbarrier_init(barriers.scale_bias_empty(), 32 * Tile::kConsumerWarps);
    ptx::mbarrier_init(barriers.pdl_done(), 1);
    init_reduction(args);
  } else {
#pragma unroll 1
    for (int slot = warp; slot < args.stages; slot += kStageWarps) {
      ptx::mbarrier_init(barriers.full(slot), 1 + kTokenThreads + (Tile::kHasBlockScales ? 32 : 0));
      ptx::mbarrier_init(barriers.empty(slot), Tile::kConsumerWarps * (args.multicast != Multicast::kNone ? 2 : 1));
    }
  }
  ptx::fence_mbarrier_init();
}

template <class Scheduler, class Tokens, class Args>
GS_DEVICE void run_loader(const Args& args, int thread) {
  StageWriter<Tokens, Args> writer(args, thread);
  Scheduler scheduler(args);
  PipelineState ring;
  WorkItem item;
  bool has_item = next_item(scheduler, args, item);
  // Constant weights run ahead of both waits, so they load while the kernel before is still running.
  int loaded_end = has_item ? writer.start_weights(item) : 0;
  if (args.core.split_k.value > 1) ptx::cluster_wait();
  ptx::pdl_wait();
  for (; has_item; loaded_end = 0, has_item = next_item(scheduler, args, item))
    writer.load_item(item, loaded_end, ring);
  writer.drain(ring);
}

// An item's scales and bias come after its block scales: they have to wait until the item before is stored.
template <class Scheduler, class Tokens, class Args>
GS_DEVICE void run_scale_warp(const Args& args, int lane) {
  const Barriers barriers(args.core);
  const bool has_work = Tile::kHasBlockScales || has_scale_bias(args.core);
  Scheduler scheduler(args);
  BlockScaleLoader<Tokens> block_scales;
  WorkItem item;
  bool has_item = has_work && next_item(scheduler, args, item);
  if (Tile::kHasBlockScales && has_item) block_scales.prefetch(args.core, item, lane);
  ptx::pdl_wait();
  ptx::mbarrier_arrive(barriers.pdl_done(), lane == 0);
  for (int phase = 1; has_item; phase ^= 1, has_item = next_item(scheduler, args, item)) {
    if constexpr (Tile::kHasBlockScales) block_scales.load(args, item, lane);
    if (!has_scale_bias(args.core)) continue;
    ptx::mbarrier_wait(barriers.scale_bias_empty(), phase);
    load_scale_bias<Tokens>(args, item, lane);
    ptx::mbarrier_arrive(barriers.scale_bias_full());
  }
  if constexpr (Tile::kHasBlockScales) ptx::cp_async_wait_all();
}

template <class Scheduler, class Tokens, class Args>
GS_DEVICE void run_consumer(const Args& args, const Consumer& consumer) {
  using Store = typename StoreOf<Tile::kThroughput>::Type;
  const Sm90Args& core = args.core;
  const Barriers barriers(core);
  Scheduler scheduler(args);
  PipelineState ring;
  WorkItem item;
  bool has_item = next_item(scheduler, args, item);
  PingPongBarrier(consumer).open();
  if (Tile::kScaledK > 0 && has_item) PartSource<Tile::kWeights>::prefetch(core, consumer, item);
  ptx::pdl_wait();
  if (core.trigger_after_wait != 0) ptx::pdl_launch_dependents();
  for (int phase = 0; has_item; phase ^= 1) {
    Accumulators acc = {};
    mainloop<Tokens, OutputTile<Scheduler>::kIsRagged>(args, consumer, item, ring, acc);

    if (has_scale_bias(core)) ptx::mbarrier_wait(barriers.scale_bias_full(), phase);
    if (fixup_tile(scheduler, args, consumer, item, acc)) {
      const uint32_t owned = splits_k(core) ? reduce_split_k(core, consumer, acc) : kAllSubtiles;
      if (owned != 0) TileEpilogue<Scheduler, Tokens, Store, Args>(args, consumer, item, owned).run(acc);
    }
    __syncwarp();  // without it the compiler takes the next main loop to be divergent

    if constexpr (Tile::kSlices > 1) break;
    if (has_scale_bias(core)) ptx::mbarrier_arrive(barriers.scale_bias_empty());
    has_item = next_item(scheduler, args, item);
    if (Tile::kScaledK > 0 && has_item) PartSource<Tile::kWeights>::prefetch(core, consumer, item);
  }
  Store(core, consumer).drain();
  PingPongBarrier(consumer).close();
}

template <class Scheduler, class Tokens, class Args>
GS_DEVICE void run_tensor_core_gemm(const Args& args) {
  const Sm90Args& core = args.core;
  const int warp = uniform(static_cast<int>(threadIdx.x / 32));
  const int lane = static_cast<int>(threadIdx.x % 32);
  if (ptx::elect_one()) {
    if (!Tile::kDecodes && warp == 1 && core.k_chunks > 0) {
      ptx::prefetch_tensor_map(core.weight_maps.whole);
    }
    if (Tile::kThroughput && warp == 2 && core.has_out_map != 0) ptx::prefetch_tensor_map(core.out_maps.whole);
    init_barriers<Tokens>(core, warp);
  }
  __syncthreads();
  if (core.trigger_after_wait == 0) ptx::pdl_launch_dependents();

  // No CTA may touch another's barriers before they exist. Only multicast has the loaders do so; with split-K they wait
  // once their first loads are under way.
  const bool is_cluster = core.cluster_size > 1;
  if (is_cluster) ptx::cluster_arrive();
  if (warp < Tile::kConsumerWarps) {
    if constexpr (Sm90::kMovesRegisters) ptx::setmaxnreg_inc<Sm90::kConsumerRegisters>();
    if (is_cluster) ptx::cluster_wait();
    run_consumer<Scheduler, Tokens>(args, Consumer::in_warp(warp));
  } else {
    if constexpr (Sm90::kMovesRegisters) ptx::setmaxnreg_dec<Sm90::kProducerRegisters>();
    const int loader_warp = warp - Sm90::kScaleWarp - 1;
    const bool is_loader = loader_warp >= 0 && 32 * loader_warp < Sm90::kLoaderThreads;
    if (is_loader ? core.multicast != Multicast::kNone : is_cluster) ptx::cluster_wait();
    if (is_loader) {
      run_loader<Scheduler, Tokens>(args, Sm90::kLoaderThreads == 32 ? lane : 32 * loader_warp + lane);
    } else if (warp == Sm90::kScaleWarp) {
      run_scale_warp<Scheduler, Tokens>(args, lane);
    }
  }
}

}  // namespace gs
