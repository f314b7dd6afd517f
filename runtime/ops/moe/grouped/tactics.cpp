// A grouped product by itself: the tile map from the caller's counts, then the product.
#include <algorithm>

#include "runtime/ops/moe/grouped/product_step.h"
#include "runtime/ops/moe/operands.h"
#include "runtime/ops/moe/problems.h"

namespace gs {
namespace {

Tactic::Identity grouped_identity(const ProductStep::Identity& product, const Target& target) {
  Tactic::Identity identity = {product.name, product.backend, product.tier};
  if (!target.device.is_host()) identity.kernels = {product.kernel, target.catalog.find("tile_map")};
  return identity;
}

// The workspace holds the work counters, then the tile map.
class GroupedTactic final : public Tactic {
 public:
  GroupedTactic(std::shared_ptr<const ProductStep> product, const GroupedSpec& spec, const Target& target)
      : Tactic(grouped_identity(product->identity(), target)),
        product_(std::move(product)),
        experts_(spec.dense.batch),
        device_(target.device) {}

  Verdict plan(const Call& call, Plan& plan) const override {
    const auto* operands = static_cast<const GroupedOperands*>(call.operands);
    plan.reserve(kMapOffset + Size(tiles(call.m)) * sizeof(Band));
    if (!device_.is_host()) plan.add(tile_map_launch(kernels().back(), call.m, experts_, device_));
    return product_->plan({.m = call.m, .product = operands != nullptr ? &operands->product : nullptr}, plan);
  }

  double estimate_us(int64_t m) const override { return 2 + product_->estimate_us(m); }

  void execute(const Call& call, const ApprovedPlan& approved, Device& device) const override {
    const auto& operands = *static_cast<const GroupedOperands*>(call.operands);
    TileMapArgs args = {.counts = operands.counts,
                        .experts = static_cast<int32_t>(experts_),
                        .max_rows = static_cast<int32_t>(call.m),
                        .x_rows = operands.product.x_rows,
                        .bias_rows = operands.product.bias_rows,
                        .map = {workspace_piece<Band>(call.workspace, kMapOffset), static_cast<int32_t>(tiles(call.m)),
                                product_->identity().tile_rows},
                        .work_counters = workspace_piece<uint32_t>(call.workspace, 0),
                        .flags = operands.flags,
                        .host_counts = {}};
    if (operands.host_counts != nullptr) std::copy_n(operands.host_counts, experts_, args.host_counts);
    StepRunner steps(device, approved, call.queue);
    steps.run(args);
    product_->run(
        {.m = call.m, .product = &operands.product, .schedule = {args.map, {}}, .work_counter = args.work_counters},
        steps);
  }

 private:
  static constexpr int64_t kMapOffset = Plan::kWorkspaceAlignment;

  int64_t tiles(int64_t m) const { return most_tiles(m, experts_, product_->identity().tile_rows); }

  std::shared_ptr<const ProductStep> product_;
  int64_t experts_;
  const DeviceDescription& device_;
};

}  // namespace

Tactics GroupedProblem::tactics(const Target& target) const {
  Tactics tactics;
  const auto add = [&](const ProductSteps& products) {
    for (const auto& product : products) tactics.push_back(std::make_unique<GroupedTactic>(product, spec_, target));
  };
  add(tile_products(spec_, RowTiles::kSorted, target));
  if (!spec_.dense.batch_invariant || makes_way_for_generic(tactics, target.device)) add(plain_products(spec_, target));
  return tactics;
}

}  // namespace gs
