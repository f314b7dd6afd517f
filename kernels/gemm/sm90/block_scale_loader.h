// The loader of FP8 block scales. They come by cp.async, which asks for no alignment and follows gathered rows.
#pragma once

#include "kernels/gemm/sm90/pipeline.h"
#include "kernels/primitives/cp_async.h"
#include "kernels/primitives/global_memory.h"

namespace gs {

// One warp calls these. Tokens past the item's end keep stale scales, which reach no stored output; past K the last
// scale repeats, and meets zeros.
template <class Tokens>
class BlockScaleLoader {
 public:
  GS_DEVICE static void prefetch(const Sm90Args& args, const WorkItem& item, int lane) {
    if (item.step_begin < item.step_end) ptx::prefetch_l2(first_weight_scale(args, item, lane));
  }

  template <class Args>
  GS_DEVICE void load(const Args& args, const WorkItem& item, int lane) {
    const Sm90Args& core = args.core;
    const BlockScales& token_scales = core.token_block_scales;
    const int first_chunk = item.step_begin * Tile::kChunks;
    const float* of_weights = first_weight_scale(core, item, lane);
    const float* of_tokens = token_scales.values + item.token_batch * token_scales.batch_stride +
                             first_chunk * token_scales.stride + (kGathers ? 0 : item.token + lane);
    const int tokens_left = min(item.token_end - item.token, Tile::kTokens) - lane;
    int offsets[kTokensPerLane];
#pragma unroll
    for (int i = 0; i < kTokensPerLane; ++i) {
      offsets[i] =
          kGathers ? Tokens::source_row(args, item, min(item.token + lane + 32 * i, item.token_end - 1)) : 32 * i;
    }

    const Barriers barriers(core);
#pragma unroll 1
    for (int step = item.step_begin; step < item.step_end; ++step, ring_.advance(core.stages)) {
      ptx::mbarrier_wait(barriers.empty(ring_.slot), ring_.phase ^ 1);
#pragma unroll
      for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
        const uint32_t to = shared_address(scale_stage(core, ring_.slot) + 4 * (chunk * Tile::kChunkScales + lane));
        ptx::cp_async_4(to + 4 * Tile::kTokens, of_weights, lane < Tile::kRowScales);
#pragma unroll
        for (int i = 0; i < kTokensPerLane && !Tile::kQuantizesTokens; ++i) {
          if constexpr (kGathers) {
            ptx::cp_async_4_or_zero(to + 128 * i, of_tokens + offsets[i], 32 * i < tokens_left, offsets[i] < 0);
          } else {
            ptx::cp_async_4(to + 128 * i, of_tokens + offsets[i], 32 * i < tokens_left);
          }
        }
        if (Tile::kChunks == 1 || step * Tile::kChunks + chunk + 1 < core.k_chunks) {
          ++of_weights;
          of_tokens += token_scales.stride;
        }
      }
      ptx::cp_async_mbarrier_arrive(barriers.full(ring_.slot));
    }
  }

 private:
  static constexpr bool kGathers = Tokens::kGathers;
  static constexpr int kTokensPerLane = (Tile::kTokens + 31) / 32;

  GS_DEVICE static const float* first_weight_scale(const Sm90Args& args, const WorkItem& item, int lane) {
    const BlockScales& scales = args.weight_block_scales;
    const int index = min(lane, Tile::kRowScales - 1);
    const int row = nearest_row(
        args.rows, item.row + (Tile::kPairsBlockScales ? index / 2 * 64 + index % 2 * 8 : index * Tile::kRowsPerScale));
    return scales.values + item.weight_batch * scales.batch_stride + (row >> 7) * scales.stride +
           item.step_begin * Tile::kChunks;
  }

  PipelineState ring_;
};

}  // namespace gs
