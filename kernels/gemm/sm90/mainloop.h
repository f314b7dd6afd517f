// The main loop of one work item: the one that this cubin's weight format takes, at the width that the item needs.
#pragma once

#include "kernels/gemm/sm90/mainloop_direct.h"
#include "kernels/gemm/sm90/mainloop_fp8.h"
#include "kernels/gemm/sm90/mainloop_packed.h"
#include "kernels/gemm/sm90/mainloop_scaled.h"
#include "kernels/gemm/tile/block_scales.h"

namespace gs {

// Adds the products of an item's stages to the accumulators of side B's first columns, and leaves none in flight.
template <int kColumns, Format kWeights = Tile::kWeights>
GS_DEVICE void mainloop_for_format(const Sm90Args& args, const Consumer& consumer, const WorkItem& item,
                                   StageReader& reader, Accumulators& acc) {
  const int stages = uniform(item.stages());
#pragma unroll
  for (auto& block : acc) ptx::fence_operands(block);
  if constexpr (Tile::kScaledK > 0) {
    MainloopScaled<kWeights, kColumns>(args, consumer, item).run(reader, uniform(item.step_begin), stages, acc);
  } else if constexpr (Tile::kWeightsPassRegisters) {
    mainloop_packed<kWeights, kColumns>(args, consumer, item, reader, stages, acc);
  } else if constexpr (Tile::kHasBlockScales && Tile::kWeightsOnA) {
    MainloopFp8<ScalesWithTokensOnB, kColumns>(args, consumer).run(reader, stages, acc);
  } else if constexpr (Tile::kHasBlockScales) {
    with_edges(args.rows, uniform(item.row), [&](auto edges) {
      MainloopFp8<ScalesWithTokensOnA<decltype(edges)>, kColumns>(args, consumer).run(reader, stages, acc);
    });
  } else if constexpr (Tile::kMainLoop == MainLoop::kPromoted) {
    MainloopFp8<NoScales, kColumns>(args, consumer).run(reader, stages, acc);
  } else if constexpr (Tile::kType == Format::kInt8) {
    mainloop_int8<kColumns>(reader, stages, acc);
  } else {
    mainloop_direct<kColumns>(reader, stages, acc);
  }
#pragma unroll
  for (auto& block : acc) ptx::fence_operands(block);
}

// For a warpgroup with no tokens in the tile.
GS_DEVICE void skip_stages(const Sm90Args& args, const Consumer& consumer, PipelineState& ring, int stages) {
  StageReader reader(args, consumer, ring, false);
#pragma unroll 1
  for (int left = stages; left > 0; --left, reader.advance()) {
    reader.wait();
    reader.release(reader.slot());
    PingPongBarrier(consumer).skip_stage();
  }
}

// The item's tokens are the first kColumns of the kStageColumns in a stage.
template <class Tokens, int kColumns, int kStageColumns, class Args>
GS_DEVICE void mainloop_of_width(const Args& args, const Consumer& consumer, const WorkItem& item, PipelineState& ring,
                                 Accumulators& acc) {
  const bool is_gathered = (Tokens::kUsesCpAsync || Tile::kQuantizesTokens) && Tokens::expected_bytes(args, item) == 0;
  const HeadStart head_start(args.core, consumer, item, HeadStart::stages_for(Tokens::kGathers));
  StageReader reader(args.core, consumer, ring, is_gathered, kStageColumns, head_start);
  mainloop_for_format<kColumns>(args.core, consumer, item, reader, acc);
}

// Where many tiles end early, as an expert's last does, the tensor cores leave out most of the missing tokens.
template <class Tokens, int kColumns = Tile::kN, class Args>
GS_DEVICE void mainloop_ragged(const Args& args, const Consumer& consumer, const WorkItem& item, PipelineState& ring,
                               Accumulators& acc) {
  constexpr int kNarrower = kColumns > 192 ? 192 : (kColumns == 128 && Tile::kN > 160 ? 64 : (kColumns - 1) / 32 * 32);
  const int tokens = item.token_end - item.token;
  if constexpr (Tile::kWeightsOnA && kNarrower > 0) {
    if (tokens <= kNarrower) return mainloop_ragged<Tokens, kNarrower>(args, consumer, item, ring, acc);
  } else if constexpr (!Tile::kWeightsOnA) {
    if (tokens <= uniform(consumer.first_on_a(0))) return skip_stages(args.core, consumer, ring, item.stages());
  }
  mainloop_of_width<Tokens, kColumns, Tile::kN>(args, consumer, item, ring, acc);
}

// Finds the launch's width by bisection, since every jump lands on code that is not yet in the cache.
template <class Tokens, int kLeast = Tile::kLeastN, int kMost = Tile::kN, class Args>
GS_DEVICE void mainloop_elastic(const Args& args, const Consumer& consumer, const WorkItem& item, PipelineState& ring,
                                Accumulators& acc) {
  constexpr int kMiddle = kLeast + (kMost - kLeast) / Tile::kElasticStep / 2 * Tile::kElasticStep;
  if constexpr (kLeast == kMost) {
    mainloop_of_width<Tokens, kMost, kMost>(args, consumer, item, ring, acc);
  } else if (args.core.tile_tokens > kMiddle) {
    mainloop_elastic<Tokens, kMiddle + Tile::kElasticStep, kMost>(args, consumer, item, ring, acc);
  } else {
    mainloop_elastic<Tokens, kLeast, kMiddle>(args, consumer, item, ring, acc);
  }
}

template <class Tokens, bool kIsRagged, class Args>
GS_DEVICE void mainloop(const Args& args, const Consumer& consumer, const WorkItem& item, PipelineState& ring,
                        Accumulators& acc) {
  if constexpr (kIsRagged) {
    mainloop_ragged<Tokens>(args, consumer, item, ring, acc);
  } else {
    mainloop_elastic<Tokens>(args, consumer, item, ring, acc);
  }
}

}  // namespace gs
