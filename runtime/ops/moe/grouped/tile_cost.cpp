// The dense kernel's cost of a stage, with what experts add. The factors here are fitted with the device's KernelCosts,
// to whole layers.
#include "runtime/ops/moe/grouped/tile_cost.h"

#include <algorithm>
#include <cmath>

#include "runtime/ops/gemm/tile/cost_model.h"

namespace gs {
namespace {

constexpr double kStepFactor = 1.12;
constexpr double kSpareColumns = 37;
constexpr double kIdleWarpgroupShare = 0.963;  // of a stage, which is loaded all the same
constexpr double kEpilogueFactor = 0.47;
constexpr double kLimitSharpness = 3.5;
constexpr double kLastItemShare = 0.046;  // of an item, during which the device runs empty
constexpr double kUnevenShare = 0.046;    // where blocks cannot steal
constexpr double kTokenScalesOnBFactor = 1.48;

// A ragged tile leaves out columns, or a warpgroup.
double grouped_step_us(TileKernel tile, const GroupedLoad& load, double together, const KernelCosts& costs) {
  TileShape& shape = tile.shape;
  const double rows = load.rows / load.tiles;
  double factor = shape.decodes() ? 1 : kStepFactor;
  const bool is_ragged = shape.throughput && tile.skips_missing_tokens;
  if (is_ragged && shape.weights_on_a) {
    if (shape.has_block_scales()) factor *= kTokenScalesOnBFactor;
    shape.tile_n = static_cast<int>(std::min<double>(shape.tile_n, rows + kSpareColumns));
  } else if (is_ragged) {
    factor *= kIdleWarpgroupShare + (1 - kIdleWarpgroupShare) * rows / shape.tokens();
  }
  // Gathering delays the loads of a consumer that reads shared memory itself.
  const double gather_us = shape.main_loop == MainLoop::kDirect ? costs.gather_us : costs.gather_beside_decoding_us;
  return factor * tile_step_us(tile, together, costs) + (load.gathers ? rows * shape.chunks() * gather_us : 0);
}

}  // namespace

double estimate_grouped_us(const TileKernel& tile, const GroupedLoad& load, const DeviceDescription& device) {
  const TileShape& shape = tile.shape;
  const KernelCosts& costs = device.costs;
  const int split = load.splits_k ? tile.split_k : 1;
  const double blocks = load.tiles * load.weight_tiles * split;
  const double waves = blocks / (device.sm_count * usable_sm_fraction(tile, costs));
  const double rounds = waves < 4 ? std::ceil(waves) : waves + 0.5;
  const double together = std::min<double>(tile.resident_blocks, std::ceil(waves));
  const auto steps = static_cast<double>(ceil_div(tile.k_steps(), split));
  const double filled = load.rows / load.tiles / shape.tokens();

  const double item_us = steps * grouped_step_us(tile, load, together, costs);
  const double change_us = load.schedule == GroupedSchedule::kStatic ? costs.grouped_new_block_us : costs.next_item_us;
  const double between_us =
      rounds * kEpilogueFactor * filled * tile_epilogue_us(tile, costs) + (rounds - together) * change_us;
  double busy_us = rounds * item_us + between_us / together / together;
  if (load.schedule == GroupedSchedule::kPersistent) busy_us *= 1 + kUnevenShare;

  const double weight_bytes = tile.weight_stage_bytes();
  const double token_bytes = filled * shape.token_stage_bytes() / (tile.multicast == Multicast::kTokens ? 2 : 1);
  const double l2_us = blocks * steps * (weight_bytes + token_bytes) / costs.grouped_l2_bytes_per_us;
  const double bytes =
      load.experts * load.weight_tiles * static_cast<double>(tile.k_steps()) * weight_bytes +
      2 * load.rows * static_cast<double>(tile.packed.rows.channels + (load.gathers ? 0 : tile.packed.k));
  const double memory_us = bytes / (device.usable_bytes_per_us * costs.grouped_memory_over_usable);

  const auto raised = [](double time_us) { return std::pow(time_us, kLimitSharpness); };
  return costs.grouped_launch_us + std::pow(raised(busy_us) + raised(l2_us) + raised(memory_us), 1 / kLimitSharpness) +
         (waves > together ? kLastItemShare * item_us * together : 0) + (split > 1 ? costs.grouped_split_k_us : 0) +
         (tile.resident_blocks < 2 * together ? costs.crowded_us : 0);
}

}  // namespace gs
