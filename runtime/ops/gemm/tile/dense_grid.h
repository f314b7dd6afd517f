// How a dense product's tiles are dealt out to clusters.
#pragma once

#include <span>

#include "runtime/ops/gemm/tile/tile_kernel.h"

namespace gs {

enum class TileScheduler { kStatic, kPersistent, kStreamK };

// Which tiles are neighbours: those of a band of tokens, or those of one token tile.
enum class TileOrder { kTokensFirst, kRowsFirst };

struct DenseGrid {
  int64_t row_tiles = 0;  // with multicast, one of these two counts pairs
  int64_t token_tiles = 0;
  Size tiles;
  Size clusters;
  int64_t stream_tiles = 0;
  int64_t stream_steps_per_cluster = 0;

  // Stream-K's workspace, the same for every M. The counters come first.
  int64_t counters = 0;
  int64_t workspace_bytes = 0;
  int64_t partials_offset = 0;

  // With K = 0, Stream-K becomes a cluster per tile.
  static DenseGrid of(const TileKernel& tile, TileScheduler scheduler, int64_t m, int64_t batch, int sm_count);

  // Once the tiles are known to fit 31 bits.
  DenseSchedule schedule(const TileKernel& tile, TileOrder order, int64_t m, std::byte* workspace) const;
};

// Of an elastic tile's widths, the one that ends soonest.
const TileKernel& best_width(std::span<const TileKernel> widths, TileScheduler scheduler, int64_t m, int64_t batch,
                             int sm_count);

}  // namespace gs
