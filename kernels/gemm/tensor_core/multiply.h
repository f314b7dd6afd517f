// The main loop that this cubin's weight format takes.
#pragma once

#include "gemm/tensor_core/chunk_scales.h"
#include "gemm/tensor_core/decoded_product.h"
#include "gemm/tensor_core/direct_product.h"
#include "gemm/tensor_core/promoted_product.h"

namespace gs {

// Adds the products of an item's stages to the sums of side B's first columns, and leaves none in flight.
template <int kColumns, Format kWeights = Tile::kWeights>
GS_DEVICE void add_products(const TensorCoreArgs& args, const Consumer& consumer, const WorkItem& item,
                            StageReader& reader, Sums& sums) {
  const int stages = uniform(item.stages());
#pragma unroll
  for (auto& block : sums) ptx::pin(block);
  if constexpr (is_four_bit(kWeights)) {
    add_decoded_products<kWeights, kColumns>(args, consumer, reader, stages, sums);
  } else if constexpr (Tile::kHasBlockScales && Tile::kWeightsOnA) {
    PromotedProduct<ScalesWithTokensOnB, kColumns>(args, consumer).add(reader, stages, sums);
  } else if constexpr (Tile::kHasBlockScales) {
    with_edges(args.rows, uniform(item.row), [&](auto edges) {
      PromotedProduct<ScalesWithTokensOnA<decltype(edges)>, kColumns>(args, consumer).add(reader, stages, sums);
    });
  } else if constexpr (is_fp8(kWeights)) {
    PromotedProduct<NoScales, kColumns>(args, consumer).add(reader, stages, sums);
  } else {
    add_direct_products<kColumns>(reader, stages, sums);
  }
#pragma unroll
  for (auto& block : sums) ptx::pin(block);
}

}  // namespace gs
