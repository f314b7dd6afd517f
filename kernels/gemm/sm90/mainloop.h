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

// Each width of an elastic tile has a loop of its own. Where many tiles end early, as an expert's last does, the tensor
// cores leave out most of the missing tokens.
template <class Tokens, bool kIsRagged, int kColumns = Tile::kN, class Args>
GS_DEVICE void mainloop(const Args& args, const Consumer& consumer, const WorkItem& item, PipelineState& ring,
                        Accumulators& acc) {
  constexpr int kNarrower = kColumns > 192 ? 192 : (kColumns == 128 && Tile::kN > 160 ? 64 : (kColumns - 1) / 32 * 32);
  const int tokens = item.token_end - item.token;
  if constexpr (Tile::kIsElastic && kColumns > Tile::kLeastN) {
    if (args.core.tile_tokens < kColumns) {
      return mainloop<Tokens, kIsRagged, kColumns - kElasticStep>(args, consumer, item, ring, acc);
    }
  } else if constexpr (kIsRagged && Tile::kWeightsOnA && kNarrower > 0) {
    if (tokens <= kNarrower) return mainloop<Tokens, kIsRagged, kNarrower>(args, consumer, item, ring, acc);
  } else if constexpr (kIsRagged && !Tile::kWeightsOnA) {
    if (tokens <= uniform(consumer.first_on_a(0))) return skip_stages(args.core, consumer, ring, item.stages());
  }
  StageReader reader(args.core, consumer, ring, Tokens::kUsesCpAsync && Tokens::expected_bytes(args, item) == 0,
                     Tile::kIsElastic ? kColumns : Tile::kN);
  mainloop_for_format<kColumns>(args.core, consumer, item, reader, acc);
}

}  // namespace gs
