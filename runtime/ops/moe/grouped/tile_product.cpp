// The tensor-core kernel as a grouped product: a step for each entry of the config.
#include <algorithm>
#include <limits>

#include "runtime/ops/gemm/tensor_core/generations.h"
#include "runtime/ops/moe/grouped/product_step.h"
#include "runtime/ops/moe/grouped/tile_cost.h"
#include "runtime/registry/families/grouped.h"

namespace gs {
namespace {

constexpr int64_t kLargestTokenSum = 8;  // a cluster's blocks
constexpr int kMostNarrowTiles = 4;      // of an expert, on average
constexpr double kMostSplitWaves = 16;
constexpr int64_t kMostGroupedSplitKBytes = int64_t{4} << 20;

// An item is a cluster's work, and an SM holds blocks. Mixing the two counts would skip work or repeat it.
struct Blocks {
  Size count;
};
struct Clusters {
  Size count;
};

Clusters whole_clusters(Blocks blocks, const TileKernel& tile) {
  return {std::max<int64_t>(blocks.count.value() / tile.cluster_size(), 1)};
}

// The ring leaves room for the queue of stolen items, and a block with one item has no more stages than it fills.
template <class Generation>
TileKernel grouped_tile(const Kernel& kernel, const TileShape& shape, Fields knobs, int64_t k_parts,
                        const GemmSpec& spec, DeviceDescription device) {
  const GroupedSchedule schedule = grouped_scheduler_from(knobs);
  if (schedule == GroupedSchedule::kWorkStealing) {
    device.limits.shared_bytes -= kWorkQueueBytes;
    device.shared_bytes_per_sm -= kWorkQueueBytes * knobs.integer("blocksPerSm");
  }
  TileKernel tile = Generation::kMakeKernel(kernel, shape, knobs, spec, device);
  if (knobs.flag_or("multicastTokens", false)) tile.multicast = Multicast::kTokens;
  const int64_t steps = std::max<int64_t>(ceil_div(tile.k_steps(), k_parts), 1);
  if (schedule != GroupedSchedule::kStatic || steps >= tile.ring.stages) return tile;
  knobs.set("numStages", steps);
  return Generation::kMakeKernel(kernel, shape, knobs, spec, device);
}

template <class Generation>
class TileProduct final : public ProductStep {
 public:
  TileProduct(std::string name, const TileKernel& tile, GroupedSchedule schedule, RowTiles tiles,
              const GroupedSpec& spec, const DeviceDescription& device)
      : ProductStep({.name = std::move(name),
                     .tile_rows = tile.shape.tokens(),
                     .kernel = tile.kernel,
                     .can_write_fp8_blocks =
                         tile.shape.writes_fp8_blocks() && tile.split_k == 1 && gates_whole_fp8_blocks(spec.dense)}),
        tile_(tile),
        schedule_(schedule),
        tiles_(tiles),
        spec_(spec),
        device_(device),
        weight_tiles_(ceil_div(RowOrder::of(spec.valid_n, spec.dense.nonlinearity, spec.dense.gate_order).tile_rows(),
                               int64_t{tile.shape.rows()} * (tile.multicast == Multicast::kNone ? 1 : 2))) {}

  Verdict list_steps(const ProductCall& call, Steps& steps) const override {
    if (const Verdict verdict = check_fit(call.m); !verdict) return verdict;
    if (const Verdict verdict = check_operands(call); !verdict) return verdict;
    const Clusters all = items(call.m);
    if (const Verdict verdict = check_tile_count(all.count, kMostGroupedItems); !verdict) return verdict;
    const Size split_k_bytes = tile_.split_k_bytes(all.count);
    if (const Verdict verdict = check_split_k_bytes(split_k_bytes, kMostGroupedSplitKBytes); !verdict) return verdict;
    std::byte* workspace =
        split_k_bytes > 0 ? workspace_at<std::byte>(call.workspace, steps.reserve(split_k_bytes)) : nullptr;
    const Clusters resident = whole_clusters(Blocks{Size(device_.sm_count) * tile_.resident_blocks}, tile_);
    Launch launch =
        tile_.launch(schedule_ == GroupedSchedule::kStatic ? all.count : std::min(all.count, resident.count));
    if (schedule_ == GroupedSchedule::kWorkStealing) launch.shared_bytes = launch.shared_bytes + kWorkQueueBytes;
    steps.launch(
        launch, [&] { return time_us(call.m); }, [&] { return arguments(call, workspace); });
    return Verdict::accept();
  }

 private:
  using Args = GroupedKernelArgs<typename Generation::Args>;

  double time_us(int64_t m) const {
    const Traffic& traffic = spec_.traffic;
    return estimate_grouped_us(
        tile_,
        {.rows = traffic.rows(m),
         .experts = traffic.tiles(m, std::numeric_limits<int>::max()),
         .tiles = expected_tiles(m),
         .weight_tiles = static_cast<double>(weight_tiles_ * (tile_.multicast == Multicast::kNone ? 1 : 2)),
         .schedule = schedule_,
         .splits_k = splits_k(),
         .gathers = gathers()},
        device_);
  }

  Args arguments(const ProductCall& call, std::byte* workspace) const {
    const GroupedProduct& product = *call.product;
    GemmOperands dense = product.dense;
    Args args = {};
    // The kernel leaves a scale out where the epilogue has none, so the further factors take a free place if they can.
    args.x_weights = product.x_weights;
    if (dense.epilogue.token_scales.values == nullptr) {
      dense.epilogue.token_scales = {std::exchange(args.x_weights, nullptr), 0, 1};
    }
    Generation::kFillArgs(
        tile_, dense,
        {.tokens_in_order = !gathers(),
         .reads_weights_once = expected_tiles(call.m) < 1.1 * spec_.traffic.tiles(call.m, kMostGroupedRows),
         .constant_weights = spec_.dense.constant_weights,
         .batch_invariant = spec_.dense.batch_invariant,
         .triggers_after_wait = call.leads,
         .padding_channels = spec_.dense.out_width() - spec_.out_channels(),
         .tiles = items(call.m).count.value(),
         .split_k_workspace = workspace},
        args.core);
    if (product.gate_scales != nullptr) {
      args.gate_scales = product.gate_scales;
      args.up_scales = std::exchange(args.core.epilogue.alpha, {}).values;
      args.core.has_row_scale_bias = 1;
    }
    args.schedule = call.schedule;
    args.weight_tiles = Divisor::of(weight_tiles_);
    args.items = static_cast<int32_t>(items(call.m).count.value());
    args.k_steps = static_cast<int32_t>(tile_.k_steps());
    args.schedule_is_ready = call.follows;
    if (schedule_ == GroupedSchedule::kWorkStealing) args.work_counter = call.work_counter;
    if (can_gather(dense.x.row_stride)) {
      const int tile_rows = identity().tile_rows;
      args.gathered = {static_cast<const uint8_t*>(dense.x.data),
                       gathers() ? tile_rows : (tile_.shape.throughput ? tile_rows / 2 : 0),
                       static_cast<int32_t>(x_bytes(dense.x.row_stride)), static_cast<int32_t>(x_bytes(dense.k))};
    }
    args.x_rows = product.x_rows;
    args.bias_rows = product.bias_rows;
    args.token_sum = call.token_sum;
    return args;
  }

  bool gathers() const { return spec_.gather || spec_.quantizes_x || tiles_ == RowTiles::kTokenSums; }
  bool splits_k() const { return tile_.split_k > 1 && tiles_ != RowTiles::kTokenSums; }
  int64_t x_bytes(int64_t values) const {
    return values * (bits_of(spec_.quantizes_x ? Format::kBf16 : tile_.shape.activations) / 8);
  }
  bool can_gather(int64_t stride) const {
    return x_bytes(spec_.dense.k) % 16 == 0 && x_bytes(stride) < (int64_t{1} << 30);
  }

  double expected_tiles(int64_t m) const {
    return tiles_ == RowTiles::kSorted ? spec_.traffic.tiles(m, identity().tile_rows) : spec_.traffic.rows(m);
  }

  Clusters items(int64_t m) const {
    int64_t tiles = tiles_ == RowTiles::kTokenSums ? m : m * spec_.traffic.top_k;
    if (tiles_ == RowTiles::kSorted) tiles = most_tiles(tiles, spec_.dense.batch, identity().tile_rows);
    return {Size(tiles) * weight_tiles_};
  }

  // Besides what cannot run, it refuses what cannot win, which keeps a layer's pairs of products few.
  Verdict check_fit(int64_t m) const {
    const TileWork work = {.tokens = spec_.traffic.rows(m) / static_cast<double>(spec_.dense.batch),
                           .most_narrow_tiles = kMostNarrowTiles,
                           .k_parts = splits_k() ? tile_.split_k : 1};
    if (const Verdict verdict = check_tile_work(tile_, spec_.dense, work); !verdict) return verdict;
    if (schedule_ == GroupedSchedule::kWorkStealing && spec_.dense.k == 0) {
      return Verdict::refuse("work stealing needs a K of at least 1");
    }
    const int tile_rows = identity().tile_rows;
    const double blocks = spec_.traffic.rows(m) / tile_rows * static_cast<double>(weight_tiles_ * tile_.split_k);
    if (splits_k() && blocks > kMostSplitWaves * device_.sm_count) {
      return Verdict::refuse("{} blocks fill the device without split-K", blocks);
    }
    return Verdict::accept();
  }

  Verdict check_operands(const ProductCall& call) const {
    const GemmOperands* dense = call.product != nullptr ? &call.product->dense : nullptr;
    const Verdict verdict = Generation::kCheckOperands(tile_, spec_.dense, call.m * spec_.traffic.top_k, dense);
    if (!verdict || !gathers()) return verdict;
    const int64_t stride = dense != nullptr ? dense->x.row_stride : spec_.dense.k;
    if (!can_gather(stride)) {
      return Verdict::refuse(
          "gathering needs rows of whole 16 bytes, under 2^30 apart, but they have {} and are {} apart",
          x_bytes(spec_.dense.k), x_bytes(stride));
    }
    return Verdict::accept();
  }

  TileKernel tile_;
  GroupedSchedule schedule_;
  RowTiles tiles_;
  GroupedSpec spec_;
  const DeviceDescription& device_;
  int64_t weight_tiles_;  // with multicast, pairs of them
};

template <class Generation>
void add_tile_products(const GroupedSpec& spec, RowTiles tiles, const Target& target, ProductSteps& steps) {
  for (const Kernel& kernel : target.catalog.of_family(Generation::kGroupedFamily)) {
    const TileShape shape = Generation::grouped_shape(kernel.knobs);
    if (!takes_formats(shape, spec.dense) || (tiles != RowTiles::kSorted && shape.tokens() != kSlotTileRows)) continue;
    if (shape.quantizes_tokens != spec.quantizes_x) continue;
    for (const KernelVariant& variant : kernel.variants) {
      Fields knobs = variant.launch_knobs;
      // A resident block stops at its first empty tile, and only a tile map puts those last.
      const GroupedSchedule schedule = grouped_scheduler_from(knobs);
      if (tiles != RowTiles::kSorted && schedule != GroupedSchedule::kStatic) continue;
      if (spec.gather && knobs.flag_or("multicastTokens", false)) continue;
      const int64_t k_parts = knobs.integer("numSlicesForSplitK");
      if (tiles == RowTiles::kTokenSums) {
        if (k_parts > 1) continue;
        knobs.set("numSlicesForSplitK", spec.traffic.top_k);
      }
      steps.push_back(std::make_shared<TileProduct<Generation>>(
          variant.name, grouped_tile<Generation>(kernel, shape, knobs, k_parts, spec.dense, target.device), schedule,
          tiles, spec, target.device));
    }
  }
}

}  // namespace

ProductSteps tile_products(const GroupedSpec& spec, RowTiles tiles, const Target& target) {
  ProductSteps steps;
  if (tiles == RowTiles::kTokenSums && (spec.traffic.top_k > kLargestTokenSum || spec.dense.batch_invariant))
    return steps;
  add_tile_products<Sm90Generation>(spec, tiles, target, steps);
  add_tile_products<Sm80Generation>(spec, tiles, target, steps);
  return steps;
}

}  // namespace gs
