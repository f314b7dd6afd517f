#include "runtime/ops/gemm/tensor_core/dense_tactic.h"

#include "runtime/ops/gemm/tensor_core/generations.h"
#include "runtime/ops/gemm/tile/cost_model.h"

namespace gs {
namespace {

constexpr int64_t kMostTiles = (int64_t{1} << 31) - (int64_t{1} << 16);  // a resident cluster looks one tile ahead
constexpr int kMostNarrowTokenTiles = 8;
constexpr int64_t kMostSplitKBytes = int64_t{32} << 20;

TileScheduler scheduler_named(const std::string& name) {
  if (name == "static") return TileScheduler::kStatic;
  return name == "persistent" ? TileScheduler::kPersistent : TileScheduler::kStreamK;
}

Multicast multicast_from(const TileShape& shape, const Fields& knobs) {
  const bool shares_a = knobs.integer("clusterDimY") > 1;
  if (!shares_a && knobs.integer("clusterDimX") == 1) return Multicast::kNone;
  return shares_a == shape.weights_on_a ? Multicast::kWeights : Multicast::kTokens;
}

// A rigid tile that ties at the end of such a bucket is up to a fifth slower inside it. A wider bucket comes from a
// short list of token counts, which are then taken to be those that matter.
bool favours_elastic_tiles(MRange bucket) {
  return bucket.m_max > kMostTileTokens && bucket.m_min < bucket.m_max && bucket.m_min > bucket.m_max / 2;
}

template <class Generation>
class TensorCoreTactic final : public Tactic {
 public:
  // `kernels` is the product's, then for Stream-K the one that clears its counters.
  TensorCoreTactic(std::vector<const Kernel*> kernels, TileShape shape, const KernelVariant& variant,
                   const GemmSpec& spec, const DeviceDescription& device)
      : Tactic({.name = variant.name, .kernels = std::move(kernels)}),
        spec_(spec),
        device_(device),
        scheduler_(scheduler_named(variant.launch_knobs.text("tileScheduler"))),
        order_(variant.launch_knobs.flag_or("rowsFirst", false) ? TileOrder::kRowsFirst : TileOrder::kTokensFirst),
        triggers_after_wait_(variant.launch_knobs.flag_or("triggerAfterWait", false)) {
    for (; shape.unused <= shape.most_unused; shape.unused += shape.elastic_step()) {
      TileKernel tile = Generation::kMakeKernel(*this->kernels().front(), shape, variant.launch_knobs, spec, device);
      if (tile.has_clusters) tile.multicast = multicast_from(shape, variant.launch_knobs);
      // Each block of a pair loads half of the tokens, in whole groups of the swizzle.
      if (tile.multicast != Multicast::kTokens || shape.tokens() % 16 == 0) widths_.push_back(tile);
    }
  }

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const TileKernel& tile = tile_for(call.m);
    const TileWork work = {.tokens = static_cast<double>(call.m),
                           .most_narrow_tiles = kMostNarrowTokenTiles,
                           .k_parts = tile.split_k,
                           .is_stream_k = scheduler_ == TileScheduler::kStreamK};
    if (const Verdict verdict = check_tile_work(tile, spec_, work); !verdict) return verdict;
    const auto* operands = call.operands_as<GemmOperands>();
    if (const Verdict verdict = Generation::kCheckOperands(tile, spec_, call.m, operands); !verdict) return verdict;
    if (const Verdict verdict = check_fp8_block_output(tile, operands); !verdict) return verdict;
    const DenseGrid grid = grid_for(tile, call.m, steps);
    const int64_t most_tiles = kMostTiles / (scheduler_ == TileScheduler::kStatic ? 2 : 1);
    if (const Verdict verdict = check_tile_count(grid.tiles, most_tiles); !verdict) return verdict;
    const Size split_k_bytes = tile.split_k_bytes(grid.tiles);
    if (const Verdict verdict = check_split_k_bytes(split_k_bytes, kMostSplitKBytes); !verdict) return verdict;
    // A tactic has Stream-K or split-K, never both.
    std::byte* workspace = workspace_at<std::byte>(call.workspace, steps.reserve(split_k_bytes + grid.workspace_bytes));
    if (grid.stream_tiles > 0) {
      steps.launch({.kernel = kernels().back(), .block = {.x = kernels().back()->threads}}, costs_nothing, [&] {
        return ClearCountersArgs{reinterpret_cast<uint32_t*>(workspace), static_cast<int32_t>(grid.counters)};
      });
    }
    steps.launch(
        tile.launch(launched_clusters(tile, grid)), [&] { return time_us(tile, grid, call.m); },
        [&] { return arguments(tile, *operands, grid, call.m, workspace); });
    return Verdict::accept();
  }

  double handicap(MRange bucket) const override {
    constexpr double kStrainedL2Share = 0.05;
    constexpr double kElasticShare = 0.025;
    const int64_t m = bucket.m_max;
    const TileKernel& tile = tile_for(m);
    const bool strains =
        strains_l2(tile, DenseGrid::of(tile, scheduler_, m, spec_.batch, device_.sm_count), m, device_);
    return (strains ? kStrainedL2Share : 0) - (widths_.size() > 1 && favours_elastic_tiles(bucket) ? kElasticShare : 0);
  }

 private:
  using Args = DenseKernelArgs<typename Generation::Args>;

  const TileKernel& tile_for(int64_t m) const {
    return best_width(widths_, scheduler_, m, spec_.batch, device_.sm_count);
  }

  Verdict check_fp8_block_output(const TileKernel& tile, const GemmOperands* operands) const {
    if (spec_.output != Format::kFp8Block) return Verdict::accept();
    if (tile.split_k > 1) return Verdict::refuse("with split-K no warp holds a whole block of FP8");
    if (operands == nullptr) return Verdict::accept();
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(operands->epilogue.out) % 8);
    if ((offset | operands->epilogue.out_stride) % 8 == 0) return Verdict::accept();
    return Verdict::refuse("it stores FP8 blocks 8 bytes at a time, but out starts {} off, with rows {} apart", offset,
                           operands->epilogue.out_stride);
  }

  // Short of workspace, Stream-K becomes a cluster per tile.
  DenseGrid grid_for(const TileKernel& tile, int64_t m, Steps& steps) const {
    DenseGrid grid = DenseGrid::of(tile, scheduler_, m, spec_.batch, device_.sm_count);
    if (grid.workspace_bytes == 0 || steps.has_room_for(grid.workspace_bytes, device_.limits, grid.stream_tiles > 0))
      return grid;
    return DenseGrid::of(tile, TileScheduler::kStatic, m, spec_.batch, device_.sm_count);
  }

  double time_us(const TileKernel& tile, const DenseGrid& grid, int64_t m) const {
    const bool piles_up = has_room_for_next_kernel(tile, grid) && launched_clusters(tile, grid) == grid.clusters;
    return estimate_dense_us(tile, grid, {m, spec_.batch, piles_up}, device_);
  }

  Args arguments(const TileKernel& tile, const GemmOperands& operands, const DenseGrid& grid, int64_t m,
                 std::byte* workspace) const {
    Args args = {};
    Generation::kFillArgs(tile, operands,
                          {.token_batches = spec_.batch,
                           .tokens_fill_tiles = true,
                           .reads_weights_once = grid.token_tiles == 1,
                           .constant_weights = spec_.constant_weights,
                           .batch_invariant = spec_.batch_invariant,
                           .triggers_after_wait = triggers_after_wait_,
                           .tiles = grid.tiles.value(),
                           .split_k_workspace = workspace},
                          args.core);
    args.schedule = grid.schedule(tile, order_, m, workspace);
    return args;
  }

  bool has_room_for_next_kernel(const TileKernel& tile, const DenseGrid& grid) const {
    return tile.has_clusters && scheduler_ == TileScheduler::kStatic && !triggers_after_wait_ &&
           tile.resident_blocks > 1 && grid.clusters * tile.cluster_size() < int64_t{2} * device_.sm_count;
  }

  // A grid a little short of one or two blocks per SM gets idle blocks for the rest. Otherwise the next kernel starts
  // on the free SMs, and its blocks pile up there. Large clusters cannot reach every SM.
  Size launched_clusters(const TileKernel& tile, const DenseGrid& grid) const {
    if (!has_room_for_next_kernel(tile, grid) || tile.cluster_size() > 2) return grid.clusters;
    const int64_t blocks = grid.clusters.value() * tile.cluster_size();
    const int64_t filled = ceil_div(blocks, device_.sm_count) * device_.sm_count;
    return filled - blocks <= device_.sm_count / 8 ? filled / tile.cluster_size() : grid.clusters;
  }

  GemmSpec spec_;
  const DeviceDescription& device_;
  std::vector<TileKernel> widths_;  // one, unless the tile is elastic
  TileScheduler scheduler_;
  TileOrder order_;
  bool triggers_after_wait_;
};

template <class Generation>
void add_dense_tactics(const GemmSpec& spec, const Target& target, Tactics& tactics) {
  for (const Kernel& kernel : target.catalog.of_family(Generation::kDenseFamily)) {
    const TileShape shape = Generation::dense_shape(kernel.knobs);
    if (!takes_formats(shape, spec) || (spec.output == Format::kFp8Block && !shape.writes_fp8_blocks())) continue;
    for (const KernelVariant& variant : kernel.variants) {
      std::vector<const Kernel*> kernels = {&kernel};
      if (variant.launch_knobs.text("tileScheduler") == "streamK")
        kernels.push_back(target.catalog.find("clear_counters"));
      if (kernels.back() == nullptr) continue;
      tactics.push_back(
          std::make_unique<TensorCoreTactic<Generation>>(std::move(kernels), shape, variant, spec, target.device));
    }
  }
}

}  // namespace

Tactics tensor_core_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  add_dense_tactics<Sm90Generation>(spec, target, tactics);
  add_dense_tactics<Sm80Generation>(spec, target, tactics);
  return tactics;
}

}  // namespace gs
