// The host's side of ProductTiles: a dense or a grouped call, as the kernels that serve both see it.
#pragma once

#include "kernels/epilogue/product_tiles.h"
#include "runtime/base/checked.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/plan/verdict.h"

namespace gs {

struct TileCut {
  Size token_tiles;  // of all matrices together; if grouped, enough for any routing
  int tile_tokens = 0;
  int64_t channels = 0;  // that are stored
  // Null while planning. A grouped product has a schedule too.
  const GemmOperands* dense = nullptr;
  const GroupedProduct* grouped = nullptr;
  const RowSchedule* schedule = nullptr;
  int64_t first_channel = 0;  // a dense product may skip the tiles before this one's

  static TileCut of_dense(const GemmSpec& spec, int64_t m, int tile_tokens, const GemmOperands* operands) {
    return {Size(ceil_div(m, tile_tokens)) * spec.batch, tile_tokens, spec.out_width(), operands};
  }

  int64_t columns(int tile_channels) const { return ceil_div(channels, tile_channels) - first_channel / tile_channels; }
  Size count(int tile_channels) const { return token_tiles * columns(tile_channels); }

  Verdict check(const GemmSpec& spec, int tile_channels) const {
    constexpr int64_t kMostTiles = (int64_t{1} << 31) - 1;
    constexpr int64_t kLargestSize = int64_t{1} << 29;
    if (count(tile_channels) > kMostTiles || token_tiles * tile_tokens > kMostTiles || spec.n > kLargestSize ||
        spec.k > kLargestSize) {
      return Verdict::refuse("the product is too large for its 32-bit indices");
    }
    return Verdict::accept();
  }

  ProductTiles tiles(const GemmSpec& spec, int tile_channels) const {
    ProductTiles tiles = {};
    if (grouped != nullptr) {
      tiles.product = *grouped;
      tiles.schedule = *schedule;
      tiles.is_grouped = 1;
    } else {
      tiles.product.dense = *dense;
      tiles.product.out_channels = channels;
      tiles.token_tiles = Divisor::of(token_tiles.value() / spec.batch);
    }
    tiles.rows = RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order);
    tiles.columns = Divisor::of(columns(tile_channels));
    tiles.first_column = static_cast<int32_t>(first_channel / tile_channels);
    tiles.tile_tokens = tile_tokens;
    tiles.count = static_cast<int32_t>(count(tile_channels).value());
    return tiles;
  }
};

}  // namespace gs
