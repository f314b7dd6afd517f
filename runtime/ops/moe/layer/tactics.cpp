// An MoE layer's tactics: the pairs of products that go together, on each path that they can take.
#include <algorithm>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/ops/moe/layer/wiring.h"
#include "runtime/ops/moe/problems.h"
#include "runtime/ops/quantize/tactic.h"

namespace gs {
namespace {

// From this many tokens to a tile, a short K and a long one favour different tiles.
constexpr int kLeastMixedTileRows = 128;

// Copying x costs about as much as 400 weight rows do, and gathering up to a sixth of the product.
constexpr int64_t kLeastRowsForCopy = 4096;

struct StepKernels {
  const Kernel* route;
  const Kernel* sort;
  const Kernel* quantize;
  const Kernel* copy;
  const Kernel* finalize;
};

struct ProductPair {
  std::shared_ptr<const ProductStep> first;
  std::shared_ptr<const ProductStep> second;
  LayerPath path;
};

std::string_view path_name(const LayerPath& path) {
  if (path.sorts()) return path.copies ? "copied" : "sorted";
  return path.finalizes() ? "slots" : "summed";
}

// It counts the router's kernel even where there is no router, since one cache entry serves both.
Tactic::Identity layer_identity(const ProductPair& pair, const StepKernels& kernels, const MoeSpec& spec) {
  const ProductStep::Identity& first = pair.first->identity();
  const ProductStep::Identity& second = pair.second->identity();
  Tactic::Identity identity = {fmt::format("{}:{}+{}", path_name(pair.path), first.name, second.name), first.backend,
                               first.tier};
  if (first.backend == Backend::kHost) return identity;
  identity.kernels = {first.kernel, second.kernel, kernels.route, kernels.sort, kernels.finalize};
  if (spec.quantizes()) identity.kernels.push_back(kernels.quantize);
  if (pair.path.copies) identity.kernels.push_back(kernels.copy);
  return identity;
}

Verdict check_copy(const CopyRowsArgs& copy) {
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(copy.x));
  if ((address | copy.x_stride_bytes | copy.row_bytes) % 16 == 0) return Verdict::accept();
  return Verdict::refuse(
      "copying x needs aligned rows of whole 16 bytes, but they have {}, are {} apart and start {} off", copy.row_bytes,
      copy.x_stride_bytes, address % 16);
}

class LayerTactic final : public Tactic {
 public:
  LayerTactic(const ProductPair& pair, const StepKernels& kernels, const MoeSpec& spec, const DeviceDescription& device)
      : Tactic(layer_identity(pair, kernels, spec)),
        first_(pair.first),
        second_(pair.second),
        path_(pair.path),
        kernels_(kernels),
        spec_(spec),
        device_(device) {}

  Verdict plan(const Call& call, Plan& plan) const override {
    const Traffic& traffic = spec_.traffic();
    const int64_t rows = call.m * traffic.top_k;
    // Unsorted, every slot reads its expert's weights for itself.
    if (!path_.sorts() && rows > traffic.total) {
      return Verdict::refuse("{} choices among {} experts are worth sorting", rows, traffic.total);
    }
    const LayerWorkspace workspace = LayerWorkspace::reserve(spec_, call.m, path_, plan);
    if (device_.is_host()) return Verdict::accept();
    std::optional<LayerSteps> steps;
    if (call.operands != nullptr) steps = lay_out_layer(spec_, call, workspace, path_);

    if (spec_.routes()) plan.add(route_launch(kernels_.route, call.m, traffic.total, device_));
    if (path_.sorts()) plan.add(sort_launch(kernels_.sort, rows, traffic.experts, device_).launch);
    plan_quantizing(spec_.first, call.m, plan);
    if (path_.copies) plan.add(copy_rows_launch(kernels_.copy, rows, device_));
    Verdict verdict = steps ? check_copy(steps->copy) : Verdict::accept();
    if (verdict) verdict = first_->plan({call.m, steps ? &steps->first : nullptr}, plan);
    plan_quantizing(spec_.second, rows, plan);
    if (verdict) verdict = second_->plan({call.m, steps ? &steps->second : nullptr}, plan);
    if (path_.finalizes()) plan.add(finalize_launch(kernels_.finalize, call.m, spec_.hidden(), device_));
    return verdict;
  }

  double estimate_us(int64_t m) const override {
    constexpr double kSortUs = 3;
    constexpr double kStepUs = 1.5;
    const auto tokens = static_cast<double>(m);
    const double rows = spec_.traffic().rows(m);
    const auto step_us = [&](double bytes, int64_t width) {
      return kStepUs + bytes * static_cast<double>(width) / device_.usable_bytes_per_us;
    };
    double time_us = first_->estimate_us(m) + second_->estimate_us(m) + (path_.sorts() ? kSortUs : 0);
    if (spec_.quantizes()) time_us += step_us(3 * tokens, spec_.hidden()) + step_us(3 * rows, spec_.intermediate());
    if (path_.copies) time_us += step_us((spec_.quantizes() ? 1 : 2) * (rows + tokens), spec_.hidden());
    return time_us + (path_.finalizes() ? step_us(2 * (rows + tokens), spec_.hidden()) : 0);
  }

  void execute(const Call& call, const ApprovedPlan& approved, Device& device) const override {
    Plan unused;
    LayerSteps steps = lay_out_layer(spec_, call, LayerWorkspace::reserve(spec_, call.m, path_, unused), path_);
    SortArgs& sort = steps.sort;
    const FinalizeArgs& finalize = steps.finalize;

    StepRunner runner(device, approved, call.queue);
    if (spec_.routes()) runner.run(steps.route);
    if (path_.sorts()) {
      sort.ranking_warps = sort_launch(kernels_.sort, sort.slot_count, spec_.traffic().experts, device_).ranking_warps;
      runner.run(sort);
    }
    if (spec_.quantizes()) runner.run(QuantizeArgs{steps.quantize_x, nullptr, 0, 0, 1});
    if (path_.copies) runner.launch(steps.copy);
    first_->run({.m = call.m,
                 .product = &steps.first,
                 .schedule = {sort.map, finalize.slots},
                 .work_counter = sort.work_counters,
                 .leads = true,
                 .follows = spec_.quantizes() || path_.copies},
                runner);
    if (spec_.quantizes()) runner.run(QuantizeArgs{steps.quantize_h, nullptr, 0, 0});
    second_->run({.m = call.m,
                  .product = &steps.second,
                  .schedule = {path_.has_two_maps() ? sort.second_map : sort.map, finalize.slots},
                  .work_counter = path_.sorts() ? sort.work_counters + 1 : nullptr,
                  .token_sum = {path_.finalizes() ? 0 : finalize.top_k, finalize.weights, finalize.flags},
                  .follows = true},
                 runner);
    if (path_.finalizes()) runner.run(finalize);
  }

 private:
  void plan_quantizing(const GroupedSpec& product, int64_t rows, Plan& plan) const {
    if (!spec_.quantizes()) return;
    plan.add(quantize_launch(kernels_.quantize, quantized_input_shape(product.dense, rows), device_));
  }

  std::shared_ptr<const ProductStep> first_;
  std::shared_ptr<const ProductStep> second_;
  LayerPath path_;
  StepKernels kernels_;
  const MoeSpec& spec_;
  const DeviceDescription& device_;
};

}  // namespace

Tactics MoeProblem::tactics(const Target& target) const {
  const Catalog& catalog = target.catalog;
  const StepKernels kernels = {catalog.find("moe_route"), catalog.find("moe_sort"), catalog.find("quantize"),
                               catalog.find("moe_copy"), catalog.find("moe_finalize")};
  Tactics tactics;
  const auto add_pairs = [&](const ProductSteps& firsts, const ProductSteps& seconds, LayerPath path) {
    for (const auto& first : firsts) {
      for (const auto& second : seconds) {
        path.first_tile_rows = first->identity().tile_rows;
        path.second_tile_rows = second->identity().tile_rows;
        const bool is_wide = std::min(path.first_tile_rows, path.second_tile_rows) >= kLeastMixedTileRows;
        if (!is_wide && (path.has_two_maps() || path.copies)) continue;
        tactics.push_back(
            std::make_unique<LayerTactic>(ProductPair{first, second, path}, kernels, spec_, target.device));
      }
    }
  };
  const ProductSteps unsorted = tile_products(spec_.first, RowTiles::kSlots, target);
  for (const RowTiles tiles : {RowTiles::kSlots, RowTiles::kTokenSums}) {
    add_pairs(unsorted, tile_products(spec_.second, tiles, target), {tiles});
  }
  const ProductSteps seconds = tile_products(spec_.second, RowTiles::kSorted, target);
  add_pairs(tile_products(spec_.first, RowTiles::kSorted, target), seconds, {});
  if (spec_.first.dense.n >= kLeastRowsForCopy && !spec_.weight_on_input) {
    GroupedSpec in_order = spec_.first;
    in_order.gather = false;
    add_pairs(tile_products(in_order, RowTiles::kSorted, target), seconds, {.copies = true});
  }
  if (!spec_.first.dense.batch_invariant || makes_way_for_generic(tactics, target.device)) {
    add_pairs(plain_products(spec_.first, target), plain_products(spec_.second, target), {});
  }
  return tactics;
}

}  // namespace gs
