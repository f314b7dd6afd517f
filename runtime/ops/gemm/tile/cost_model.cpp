#include "runtime/ops/gemm/tile/cost_model.h"

#include <algorithm>
#include <cmath>

namespace gs {
namespace {

constexpr double kPileUpShare = 0.05;

// Three limits at once: a little more than the slowest.
double overlapping(double first_us, double second_us, double third_us) {
  constexpr double kSharpness = 2.8;
  const auto raised = [](double time_us) { return std::pow(time_us, kSharpness); };
  return std::pow(raised(first_us) + raised(second_us) + raised(third_us), 1 / kSharpness);
}

double l2_bytes_per_step(const TileKernel& tile, int64_t m) {
  const TileShape& shape = tile.shape;
  const double weights = tile.weight_stage_bytes();
  const double tokens = shape.token_stage_bytes() * std::min(1.0, static_cast<double>(m) / shape.tokens());
  return weights / (tile.multicast == Multicast::kWeights ? 2 : 1) +
         tokens / (tile.multicast == Multicast::kTokens ? 2 : 1);
}

double memory_bytes(const TileKernel& tile, int64_t m) {
  const TileShape& shape = tile.shape;
  const auto stages = static_cast<double>(tile.row_tiles()) * static_cast<double>(tile.k_steps());
  const double token_bytes = static_cast<double>(tile.packed.k) * bits_of(shape.activations) / 8 +
                             2 * static_cast<double>(tile.packed.rows.channels);
  return stages * tile.weight_stage_bytes() + static_cast<double>(m) * token_bytes;
}

// Stream-K's blocks are at different K, so they share an operand only as far as the L2 holds all of it.
double bytes_read_again(const TileKernel& tile, const DenseGrid& grid, int64_t m, const DeviceDescription& device) {
  if (grid.stream_tiles == 0) return 0;
  const TileShape& shape = tile.shape;
  const auto steps = static_cast<double>(tile.k_steps());
  const auto blocks = static_cast<double>(grid.stream_tiles * tile.cluster_size());
  const double row_tiles = static_cast<double>(ceil_div(grid.stream_tiles, grid.token_tiles)) *
                           (tile.multicast == Multicast::kTokens ? 2 : 1);
  const double token_tiles = std::min(static_cast<double>(m) / shape.tokens(), blocks);
  const double distinct_bytes =
      steps * (row_tiles * tile.weight_stage_bytes() + token_tiles * shape.token_stage_bytes());
  const double missed_share = std::max(0.0, 1 - static_cast<double>(device.l2_bytes) / distinct_bytes);
  return missed_share * std::max(0.0, blocks * steps * l2_bytes_per_step(tile, m) - distinct_bytes);
}

}  // namespace

double usable_sm_fraction(const TileKernel& tile, const KernelCosts& costs) {
  const int size = tile.cluster_size();
  if (size <= 2 || !tile.has_clusters) return 1;
  return size > 4 && size < 8 ? costs.awkward_cluster_sm_fraction : costs.large_cluster_sm_fraction;
}

double tile_step_us(const TileKernel& tile, double blocks_together, const KernelCosts& costs) {
  const TileShape& shape = tile.shape;
  const double warpgroups = blocks_together * shape.consumer_groups();
  const double cycles = tile.stage_cycles(shape, warpgroups, costs);
  const double bytes = tile.weight_stage_bytes() + shape.token_stage_bytes();
  return overlapping(cycles / costs.cycles_per_us, bytes / costs.sm_load_bytes_per_us,
                     costs.load_latency_us / tile.ring.stages / blocks_together);
}

double tile_epilogue_us(const TileKernel& tile, const KernelCosts& costs) {
  if (!tile.has_clusters) {
    // Stream-K's rate is for a fixup of about this many parts.
    constexpr double kStreamParts = 3;
    const double bytes = tile.shape.accumulator_bytes();
    const double fixup_us = costs.stream_k_us + bytes * tile.split_k / (kStreamParts * costs.stream_k_bytes_per_us);
    return bytes / costs.epilogue_bytes_per_us + (tile.split_k > 1 ? fixup_us : 0);
  }
  const double own_bytes = static_cast<double>(tile.shape.accumulator_bytes()) / tile.split_k;
  return own_bytes / costs.epilogue_bytes_per_us + own_bytes * (tile.split_k - 1) / costs.split_k_bytes_per_us;
}

bool strains_l2(const TileKernel& tile, const DenseGrid& grid, int64_t m, const DeviceDescription& device) {
  constexpr double kMostBytesPerCycle = 52;  // of the 64 that an SM can take
  constexpr int64_t kLeastWaves = 4;         // with fewer, a small tile has more to gain in the last one
  if (!tile.shape.throughput || !tile.has_clusters || m < kLeastWaves * tile.shape.tokens()) return false;
  const double cycles = tile.stage_cycles(tile.shape, tile.shape.consumer_groups(), device.costs);
  return grid.tiles * tile.cluster_size() > kLeastWaves * device.sm_count &&
         l2_bytes_per_step(tile, m) > kMostBytesPerCycle * cycles;
}

double estimate_dense_us(const TileKernel& tile, const DenseGrid& grid, const DenseLoad& load,
                         const DeviceDescription& device) {
  const KernelCosts& costs = device.costs;
  const double blocks = static_cast<double>(grid.tiles.value()) * tile.cluster_size();
  const double sms = std::max(1.0, std::floor(device.sm_count * usable_sm_fraction(tile, costs)));
  const double tiles_per_sm = grid.stream_tiles > 0 ? blocks / sms : std::ceil(blocks / sms);
  const double together = std::min<double>(tile.resident_blocks, std::ceil(tiles_per_sm));
  const double rounds = std::ceil(tiles_per_sm / together);
  const auto steps = static_cast<double>(ceil_div(tile.k_steps(), tile.split_k));

  const double busy_us = tiles_per_sm * steps * tile_step_us(tile, together, costs);
  const double l2_us = blocks * steps * l2_bytes_per_step(tile, load.m) / costs.l2_bytes_per_us;
  const double bytes =
      static_cast<double>(load.batch) * memory_bytes(tile, load.m) + bytes_read_again(tile, grid, load.m, device);
  const double memory_us = bytes / (device.usable_bytes_per_us * costs.memory_over_usable);
  double time_us = costs.launch_us + overlapping(busy_us, l2_us, memory_us) + rounds * tile_epilogue_us(tile, costs);
  if (tile.split_k > 1) time_us += costs.split_k_us;
  if (grid.clusters == grid.tiles) time_us += (rounds - 1) * costs.new_block_us / together;
  if (grid.workspace_bytes > 0) time_us += costs.clear_counters_us;
  if (grid.stream_tiles > 0)
    time_us += costs.stream_k_us + tile.shape.accumulator_bytes() / costs.stream_k_bytes_per_us;
  if (load.lets_next_kernel_pile_up) time_us += kPileUpShare * busy_us;
  return time_us;
}

}  // namespace gs
