#include "runtime/ops/gemm/tile/dense_grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gs {
namespace {

constexpr int64_t kBandTokens = 2048;  // a wave then covers about as many tokens as weight rows
constexpr int64_t kLeastStreamSteps = 4;
constexpr int64_t kMostStreamSteps = int64_t{1} << 30;

void share_last_wave(DenseGrid& grid, const TileKernel& tile, int64_t resident_clusters) {
  const int64_t tiles = grid.tiles.value();
  grid.stream_tiles = tiles % resident_clusters;
  // The fixup of a tile reads all of its parts, so a short wave takes a full one with it.
  if (grid.stream_tiles > 0 && grid.stream_tiles <= resident_clusters / 3 && tiles > resident_clusters) {
    grid.stream_tiles += resident_clusters;
  }
  const int64_t steps = grid.stream_tiles * tile.k_steps();
  grid.stream_steps_per_cluster = std::max(ceil_div(steps, resident_clusters), kLeastStreamSteps);
  grid.clusters = tiles >= resident_clusters ? resident_clusters : ceil_div(steps, grid.stream_steps_per_cluster);
}

// This runs at every call, so it only counts waves, and leaves the cost model alone.
double width_cost(const TileKernel& tile, TileScheduler scheduler, int64_t m, int64_t batch, int sm_count) {
  constexpr int kTokensForWeights = 48;  // what loading its weights adds to a tile of any width
  const auto tiles = static_cast<double>(DenseGrid::of(tile, TileScheduler::kStatic, m, batch, sm_count).tiles.value());
  const double waves = tiles / std::max(1, sm_count / tile.cluster_size());
  return (scheduler == TileScheduler::kStreamK ? waves : std::ceil(waves)) * (tile.shape.tokens() + kTokensForWeights);
}

}  // namespace

DenseGrid DenseGrid::of(const TileKernel& tile, TileScheduler scheduler, int64_t m, int64_t batch, int sm_count) {
  DenseGrid grid;
  grid.row_tiles = ceil_div(tile.row_tiles(), tile.multicast == Multicast::kTokens ? 2 : 1);
  grid.token_tiles = ceil_div(ceil_div(m, tile.shape.tokens()), tile.multicast == Multicast::kWeights ? 2 : 1);
  grid.tiles = Size(grid.row_tiles) * grid.token_tiles * batch;
  grid.clusters = grid.tiles;
  const int64_t resident_clusters = std::max(1, sm_count * tile.resident_blocks / tile.cluster_size());
  if (scheduler == TileScheduler::kPersistent) grid.clusters = std::min(grid.tiles, Size(resident_clusters));
  if (scheduler != TileScheduler::kStreamK) return grid;

  const int64_t slots = 2 * resident_clusters * tile.cluster_size();
  const int64_t counters = slots * tile.shape.row_groups();
  const int64_t partials_offset = round_up(4 * counters, Plan::kWorkspaceAlignment).value();
  if (tile.k_steps() == 0 || slots * tile.k_steps() > kMostStreamSteps) return grid;
  grid.counters = counters;
  grid.partials_offset = partials_offset;
  grid.workspace_bytes = partials_offset + slots * tile.shape.accumulator_bytes();
  share_last_wave(grid, tile, resident_clusters);
  return grid;
}

DenseSchedule DenseGrid::schedule(const TileKernel& tile, TileOrder order, int64_t m, std::byte* workspace) const {
  const int64_t tokens = int64_t{tile.shape.tokens()} * (tile.multicast == Multicast::kWeights ? 2 : 1);
  const int64_t bands = order == TileOrder::kRowsFirst ? token_tiles : ceil_div(token_tiles, kBandTokens / tokens);
  const int64_t band_width = ceil_div(token_tiles, bands);
  const int64_t last_band = (token_tiles - 1) / band_width;
  DenseSchedule schedule = {.m = static_cast<int32_t>(m),
                            .tiles = static_cast<int32_t>(tiles.value()),
                            .k_steps = Divisor::of(std::max<int64_t>(tile.k_steps(), 1)),
                            .has_k = tile.k_steps() > 0 ? 1 : 0,
                            .tiles_per_batch = Divisor::of(row_tiles * token_tiles),
                            .tiles_per_band = Divisor::of(row_tiles * band_width),
                            .band_width = Divisor::of(band_width),
                            .last_band_width = Divisor::of(token_tiles - last_band * band_width),
                            .last_band = static_cast<int32_t>(last_band),
                            .stream_k = {}};
  if (stream_tiles > 0) {
    schedule.stream_k = {static_cast<int32_t>(stream_tiles), Divisor::of(stream_steps_per_cluster),
                         reinterpret_cast<float*>(workspace + partials_offset), reinterpret_cast<uint32_t*>(workspace)};
  }
  return schedule;
}

const TileKernel& best_width(std::span<const TileKernel> widths, TileScheduler scheduler, int64_t m, int64_t batch,
                             int sm_count) {
  const TileKernel* best = &widths.front();
  if (widths.size() == 1) return *best;
  // Not std::ranges::min_element, which works out both costs for every comparison.
  double least = std::numeric_limits<double>::infinity();
  for (const TileKernel& tile : widths) {
    if (const double cost = width_cost(tile, scheduler, m, batch, sm_count); cost < least) {
      least = cost;
      best = &tile;
    }
  }
  return *best;
}

}  // namespace gs
