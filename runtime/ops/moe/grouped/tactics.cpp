// A grouped product by itself: the tile map from the caller's counts, then the product.
#include <algorithm>

#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/moe/grouped/product_step.h"
#include "runtime/ops/moe/grouped/tactics.h"
#include "runtime/ops/moe/spec/operands.h"

namespace gs {
namespace {

Tactic::Identity grouped_identity(const ProductStep::Identity& product, const Target& target) {
  Tactic::Identity identity = {product.name, product.backend, product.tier};
  if (target.device.is_host()) return identity;
  identity.kernels = {product.kernel, target.catalog.find("tile_map")};
  identity.kernels.insert(identity.kernels.end(), product.step_kernels.begin(), product.step_kernels.end());
  identity.standby = product.standby;
  return identity;
}

class GroupedTactic final : public Tactic {
 public:
  GroupedTactic(std::shared_ptr<const ProductStep> product, const GroupedSpec& spec, const Target& target)
      : Tactic(grouped_identity(product->identity(), target)),
        product_(std::move(product)),
        tile_map_(target.catalog.find("tile_map")),
        experts_(spec.dense.batch),
        device_(target.device) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    constexpr double kTileMapUs = 2;
    const auto* operands = call.operands_as<GroupedOperands>();
    const int tile_rows = product_->identity().tile_rows;
    const int64_t tiles = most_tiles(call.m, experts_, tile_rows);
    auto* work_counters = workspace_at<uint32_t>(call.workspace, steps.reserve(kWorkCounters * sizeof(uint32_t)));
    const TileMap map = {workspace_at<Band>(call.workspace, steps.reserve(Size(tiles) * sizeof(Band))),
                         static_cast<int32_t>(tiles), tile_rows};

    steps.launch_or_compute(
        device_, tile_map_launch(tile_map_, call.m, experts_, device_), [] { return kTileMapUs; },
        [&] { return tile_map_arguments(*operands, call.m, map, work_counters); });
    return product_->list_steps({.m = call.m,
                                 .product = operands != nullptr ? &operands->product : nullptr,
                                 .workspace = call.workspace,
                                 .schedule = {map, {}},
                                 .work_counter = work_counters},
                                steps);
  }

 private:
  TileMapArgs tile_map_arguments(const GroupedOperands& operands, int64_t m, const TileMap& map,
                                 uint32_t* work_counters) const {
    TileMapArgs args = {.counts = operands.counts,
                        .experts = static_cast<int32_t>(experts_),
                        .max_rows = static_cast<int32_t>(m),
                        .x_rows = operands.product.x_rows,
                        .bias_rows = operands.product.bias_rows,
                        .map = map,
                        .work_counters = work_counters,
                        .flags = operands.flags,
                        .host_counts = {}};
    if (operands.host_counts != nullptr) std::copy_n(operands.host_counts, experts_, args.host_counts);
    return args;
  }

  std::shared_ptr<const ProductStep> product_;
  const Kernel* tile_map_;
  int64_t experts_;
  const DeviceDescription& device_;
};

}  // namespace

Tactics grouped_tactics(const GroupedSpec& spec, const Target& target) {
  Tactics tactics;
  const auto add = [&](const ProductSteps& products) {
    for (const auto& product : products) tactics.push_back(std::make_unique<GroupedTactic>(product, spec, target));
  };
  add(tensor_core_products(spec, RowTiles::kSorted, target));
  if (!is_awkward(spec.dense)) add(standby_products(spec, target));
  if (!spec.dense.batch_invariant || makes_way_for_generic(tactics, target.device)) add(plain_products(spec, target));
  return tactics;
}

}  // namespace gs
