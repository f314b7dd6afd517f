// The GEMM for every GPU but Hopper, from start to end: a multistage cp.async pipeline that feeds mma.sync. All warps
// load and all multiply, with one __syncthreads a stage. A scheduler and a class of tile/token_rows.h make it dense or
// grouped.
#pragma once

#include "kernels/gemm/sm80/config.h"
#include "kernels/gemm/sm80/loaders.h"
#include "kernels/gemm/sm80/mainloop_direct.h"
#include "kernels/gemm/sm80/mainloop_fp8.h"
#include "kernels/gemm/sm80/split_k.h"
#include "kernels/gemm/tile/epilogue.h"
#include "kernels/gemm/tile/part_sources.h"
#include "kernels/gemm/tile/scheduler.h"
#include "kernels/gemm/tile/token_rows.h"
#include "kernels/primitives/pdl.h"

namespace gs {

template <Format kWeights>
GS_DEVICE void multiply_stage(const Sm80Args& args, const PackedFormat& format, const Consumer& consumer,
                              const WorkItem& item, int slot, Accumulators& acc) {
  if constexpr (Tile::kMainLoop != MainLoop::kPromoted) {
    multiply_stage_direct<kWeights>(args, format, consumer, item, slot, acc);
  } else if constexpr (kWeights == Format::kFp8Block) {
    multiply_stage_fp8<ScalesWithTokensOnB>(args, consumer, slot, acc);
  } else {
    multiply_stage_fp8<NoScales>(args, consumer, slot, acc);
  }
}

// All slots but one are in flight on entry. The barrier of a step says both that its stage has arrived and that every
// warp has read the stage before, whose slot is then filled again.
template <class Rows, class Multiply>
GS_DEVICE void for_each_stage(const Sm80Args& args, const WorkItem& item, const StageLoader<Rows>& loader,
                              const Multiply& multiply) {
  int slot = 0;
  int free_slot = args.stages - 1;
#pragma unroll 1
  for (int step = item.step_begin; step < item.step_end; ++step) {
    ptx::cp_async_wait_group<Sm80Shape::kMostStages - 2>(args.stages - 2);
    __syncthreads();
    loader.load(step + args.stages - 1, free_slot);
    multiply(step, slot);
    free_slot = slot;
    slot = slot + 1 == args.stages ? 0 : slot + 1;
  }
}

// Only INT4's blocks vary. The usual ones, with one group and no zero points, get a main loop that knows it.
template <class Body>
GS_DEVICE void with_block_format(const Sm80Args& args, const Body& body) {
  const PackedFormat& given = args.packed.format;
  if (Tile::kWeights != Format::kInt4 || (given.int4_groups == 1 && given.has_zero_points == 0)) {
    body(PackedFormat{Tile::kWeights, Tile::kType, 1, 0, Tile::kHasFp16Scales});
  } else {
    body(PackedFormat{Tile::kWeights, Tile::kType, given.int4_groups, given.has_zero_points, Tile::kHasFp16Scales});
  }
}

template <class Rows, Format kWeights = Tile::kWeights>
GS_DEVICE void mainloop(const Sm80Args& args, const Consumer& consumer, const WorkItem& item,
                        const StageLoader<Rows>& loader, Accumulators& acc) {
  if constexpr (Tile::kScaledK > 0) {
    PartSource<kWeights>::prefetch(args, consumer, item);
    PartSource<kWeights> source(args, consumer, item);
    for_each_stage(args, item, loader, [&](int step, int slot) {
      source.enter(step);
      add_scaled_stage<Tile::kN>(args, consumer, source, slot, acc);
    });
  } else {
    with_block_format(args, [&](const PackedFormat& format) {
      for_each_stage(args, item, loader, [&](int /*step*/, int slot) {
        multiply_stage<kWeights>(args, format, consumer, item, slot, acc);
      });
    });
  }
  if constexpr (Tile::kType == Format::kInt8) {
#pragma unroll
    for (auto& block : acc) {
#pragma unroll
      for (float& sum : block) sum = static_cast<float>(__float_as_int(sum));
    }
  }
}

template <class Scheduler, class Rows, class Args>
GS_DEVICE void run_mma_gemm(const Args& args) {
  const Sm80Args& core = args.core;
  const int warp = uniform(static_cast<int>(threadIdx.x / 32));
  ptx::pdl_wait();
  ptx::pdl_launch_dependents();

  Scheduler scheduler(args);
  for (WorkItem item; scheduler.next(args, item);) {
    const uint32_t thread = fresh_thread_index();
    Consumer consumer = Consumer::in_warp(warp);
    consumer.thread = static_cast<int>(thread % kWarpgroupThreads);
    const SplitKReduction split_k(core, consumer);
    const StageLoader<Rows> loader(args, item, thread);
#pragma unroll 1
    for (int slot = 0; slot < core.stages - 1; ++slot) loader.load(item.step_begin + slot, slot);

    // While the first stages are on their way.
    split_k.tag_counter();
    if (warp == Tile::kConsumerWarps - 1 && has_scale_bias(core)) load_scale_bias<Rows>(args, item, consumer.lane());

    Accumulators acc = {};
    mainloop(core, consumer, item, loader, acc);
    __syncthreads();

    consumer.thread = static_cast<int>(fresh_thread_index() % kWarpgroupThreads);
    if constexpr (Tile::kSlices > 1) reduce_slices(core, consumer, acc);
    if (consumer.slice == 0 && fixup_tile(scheduler, args, consumer, item, acc) && split_k.reduce(acc)) {
      TileEpilogue<Scheduler, Rows, DirectStore, Args>(args, consumer, item, kAllSubtiles).run(acc);
    }
    if constexpr (Tile::kSlices > 1) break;
    __syncthreads();  // the next item's scales and bias replace these
  }
}

}  // namespace gs
