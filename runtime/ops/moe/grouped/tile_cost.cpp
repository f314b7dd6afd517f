// The dense kernel's cost of a stage, with terms for what experts add. Those are a least-squares fit to whole layers on
// an H100, from `gemmsmith tune --trials`.
#include "runtime/ops/moe/grouped/tile_cost.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/gemm/tile/cost_model.h"

namespace gs {
namespace {

constexpr double kGroupedStartUs = 3.7;
constexpr double kStepFactor = 1.12;
constexpr double kSpareColumns = 37;
constexpr double kIdleWarpgroupShare = 0.963;  // of a stage, which is loaded all the same
constexpr double kGatherUs = 0.00014;          // per row and 128 bytes
constexpr double kGatherBesideDecodingUs = 0.00066;
constexpr double kFinishFactor = 0.47;
constexpr double kNewGroupedBlockUs = 4.6;
constexpr double kNextItemUs = 0.947;
constexpr double kGroupedBytesFromL2PerUs = 8.5e6;
constexpr double kGroupedMemoryOverUsable = 1.02;
constexpr double kLimitSharpness = 3.5;
constexpr double kLastItemShare = 0.046;  // of an item, during which the device runs empty
constexpr double kClusterUs = 0.22;
constexpr double kCrowdedUs = 0.061;    // the next kernel cannot start beside this one
constexpr double kUnevenShare = 0.046;  // where blocks cannot steal
constexpr double kTokenScalesOnBFactor = 1.48;

// A ragged tile leaves out columns, or a warpgroup.
double grouped_step_us(TileKernel tile, const GroupedLoad& load, double together) {
  TileShape& shape = tile.shape;
  const double rows = load.rows / load.tiles;
  double factor = is_four_bit(shape.weights) ? 1 : kStepFactor;
  if (shape.throughput && shape.weights_on_a) {
    if (shape.has_block_scales()) factor *= kTokenScalesOnBFactor;
    shape.tile_n = static_cast<int>(std::min<double>(shape.tile_n, rows + kSpareColumns));
  } else if (shape.throughput) {
    factor *= kIdleWarpgroupShare + (1 - kIdleWarpgroupShare) * rows / shape.tokens();
  }
  // Gathering delays the loads of a consumer that reads shared memory itself.
  const double gather_us = is_16_bit(shape.weights) ? kGatherUs : kGatherBesideDecodingUs;
  return factor * tile_step_us(tile, together) + (load.gathers ? rows * shape.chunks() * gather_us : 0);
}

}  // namespace

double estimate_grouped_us(const TileKernel& tile, const GroupedLoad& load, const DeviceDescription& device) {
  const TileShape& shape = tile.shape;
  const int split = load.splits_k ? tile.split_k : 1;
  const double blocks = load.tiles * load.weight_tiles * split;
  const double waves = blocks / (device.sm_count * usable_share_of_sms(tile));
  const double turns = waves < 4 ? std::ceil(waves) : waves + 0.5;
  const double together = std::min<double>(tile.resident_blocks, std::ceil(waves));
  const auto steps = static_cast<double>(ceil_div(tile.k_steps(), split));
  const double filled = load.rows / load.tiles / shape.tokens();

  const double item_us = steps * grouped_step_us(tile, load, together);
  const double change_us = load.schedule == GroupedSchedule::kStatic ? kNewGroupedBlockUs : kNextItemUs;
  const double between_us = turns * kFinishFactor * filled * tile_finish_us(tile) + (turns - together) * change_us;
  double busy_us = turns * item_us + between_us / together / together;
  if (load.schedule == GroupedSchedule::kPersistent) busy_us *= 1 + kUnevenShare;

  const double weight_bytes = tile.weight_stage_bytes();
  const double token_bytes = filled * shape.token_stage_bytes() / (tile.multicast == Multicast::kTokens ? 2 : 1);
  const double l2_us = blocks * steps * (weight_bytes + token_bytes) / kGroupedBytesFromL2PerUs;
  const double bytes =
      load.experts * load.weight_tiles * static_cast<double>(tile.k_steps()) * weight_bytes +
      2 * load.rows * static_cast<double>(tile.packed.rows.channels + (load.gathers ? 0 : tile.packed.k));
  const double memory_us = bytes / (device.usable_bytes_per_us * kGroupedMemoryOverUsable);

  const auto raised = [](double time_us) { return std::pow(time_us, kLimitSharpness); };
  return kGroupedStartUs + std::pow(raised(busy_us) + raised(l2_us) + raised(memory_us), 1 / kLimitSharpness) +
         (waves > together ? kLastItemShare * item_us * together : 0) + (split > 1 ? kClusterUs : 0) +
         (tile.resident_blocks < 2 * together ? kCrowdedUs : 0);
}

}  // namespace gs
