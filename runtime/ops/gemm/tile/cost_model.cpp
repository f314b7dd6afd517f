// The constants are a least-squares fit to the mean of overlapped and isolated times on an H100, so they are effective
// rates, not the hardware's. `gemmsmith tune --trials` writes the data for another fit.
#include "runtime/ops/gemm/tile/cost_model.h"

#include <algorithm>
#include <cmath>

namespace gs {
namespace {

constexpr double kStartUs = 2.3;
constexpr double kCyclesPerUs = 2030;
constexpr double kStageCycles = 96;
constexpr double kLoadLatencyUs = 0.78;
constexpr double kBytesIntoSmPerUs = 154e3;
constexpr double kBytesFromL2PerUs = 13.3e6;
constexpr double kMemoryOverUsable = 1.11;
constexpr double kSumsStoredBytesPerUs = 52e3;
constexpr double kNewBlockUs = 1.8;
constexpr double kSplitUs = 0.33;
constexpr double kBytesAcrossClusterPerUs = 16e3;
constexpr double kClearCountersUs = 0.5;
constexpr double kStreamJoinUs = 1.4;
constexpr double kStreamSumBytesPerUs = 12.7e3;
constexpr double kPileUpShare = 0.05;

// Clusters of three or more cannot use the SMs that each GPC has left over. Those of six reach 102 of 132.
constexpr double kShareOfSmsForLargeClusters = 0.875;
constexpr double kShareOfSmsForAwkwardClusters = 0.775;

// Three limits at once: a little more than the slowest.
double overlapping(double first_us, double second_us, double third_us) {
  constexpr double kSharpness = 2.8;
  const auto raised = [](double time_us) { return std::pow(time_us, kSharpness); };
  return std::pow(raised(first_us) + raised(second_us) + raised(third_us), 1 / kSharpness);
}

// Of one instruction, while this many warpgroups share the SM.
double instruction_cycles(const TileShape& shape, double warpgroups) {
  const double columns = shape.tile_n;
  if (is_four_bit(shape.weights)) return std::max(columns / 2, 34.4 + columns / 4 + 7.4 / warpgroups);
  const double cycles = std::max(columns / 2, 34 + columns / 4);
  if (!is_fp8(shape.weights)) return cycles;
  const double promotion = columns * (shape.has_block_scales() && shape.weights_on_a ? 0.1 : 0.03);
  return std::max(cycles, (cycles + promotion) / warpgroups);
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

double usable_share_of_sms(const TileKernel& tile) {
  const int size = tile.cluster_size();
  if (size <= 2) return 1;
  return size > 4 && size < 8 ? kShareOfSmsForAwkwardClusters : kShareOfSmsForLargeClusters;
}

double tile_step_us(const TileKernel& tile, double blocks_together) {
  const TileShape& shape = tile.shape;
  const double warpgroups = blocks_together * shape.consumer_groups();
  const int instructions = 4 * shape.chunks() * shape.tile_m / 64;
  const double cycles = instructions * instruction_cycles(shape, warpgroups) + kStageCycles / warpgroups;
  const double bytes = tile.weight_stage_bytes() + shape.token_stage_bytes();
  return overlapping(cycles / kCyclesPerUs, bytes / kBytesIntoSmPerUs,
                     kLoadLatencyUs / tile.ring.stages / blocks_together);
}

double tile_finish_us(const TileKernel& tile) {
  const double own_bytes = static_cast<double>(tile.shape.sum_bytes()) / tile.split_k;
  return own_bytes / kSumsStoredBytesPerUs + own_bytes * (tile.split_k - 1) / kBytesAcrossClusterPerUs;
}

double estimate_dense_us(const TileKernel& tile, const DenseGrid& grid, const DenseLoad& load,
                         const DeviceDescription& device) {
  const double blocks = static_cast<double>(grid.tiles.value()) * tile.cluster_size();
  const double sms = std::max(1.0, std::floor(device.sm_count * usable_share_of_sms(tile)));
  const double tiles_per_sm = grid.stream_tiles > 0 ? blocks / sms : std::ceil(blocks / sms);
  const double together = std::min<double>(tile.resident_blocks, std::ceil(tiles_per_sm));
  const double rounds = std::ceil(tiles_per_sm / together);
  const auto steps = static_cast<double>(ceil_div(tile.k_steps(), tile.split_k));

  const double busy_us = tiles_per_sm * steps * tile_step_us(tile, together);
  const double l2_us = blocks * steps * l2_bytes_per_step(tile, load.m) / kBytesFromL2PerUs;
  const double bytes =
      static_cast<double>(load.batch) * memory_bytes(tile, load.m) + bytes_read_again(tile, grid, load.m, device);
  const double memory_us = bytes / (device.usable_bytes_per_us * kMemoryOverUsable);
  double time_us = kStartUs + overlapping(busy_us, l2_us, memory_us) + rounds * tile_finish_us(tile);
  if (tile.split_k > 1) time_us += kSplitUs;
  if (grid.clusters == grid.tiles) time_us += (rounds - 1) * kNewBlockUs / together;
  if (grid.workspace_bytes > 0) time_us += kClearCountersUs;
  if (grid.stream_tiles > 0) time_us += kStreamJoinUs + tile.shape.sum_bytes() / kStreamSumBytesPerUs;
  if (load.lets_successor_pile_up) time_us += kPileUpShare * busy_us;
  return time_us;
}

}  // namespace gs
