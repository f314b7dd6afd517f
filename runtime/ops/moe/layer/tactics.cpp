// An MoE layer's tactics: the pairs of products that go together, on each path that they can take.
#include <algorithm>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/gemm/staging/reordering.h"
#include "runtime/ops/moe/layer/router_steps.h"
#include "runtime/ops/moe/layer/tactics.h"
#include "runtime/ops/moe/layer/wiring.h"
#include "runtime/ops/quantize/step.h"

namespace gs {
namespace {

// From this many tokens to a tile, a short K and a long one favour different tiles.
constexpr int kLeastMixedTileRows = 128;

// Copying x costs about as much as 400 weight rows do, and gathering up to a sixth of the product.
constexpr int64_t kLeastRowsForCopy = 4096;

struct StepKernels {
  std::shared_ptr<const RouterSteps> router;
  const Kernel* sort;
  const Kernel* quantize;
  const Kernel* copy;
  const Kernel* finalize;
  Reordering reordering;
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
  identity.kernels = {first.kernel, second.kernel, kernels.router->kernel(), kernels.sort, kernels.finalize};
  if (pair.path.has_quantizing_steps(spec)) identity.kernels.push_back(kernels.quantize);
  if (spec.reorders()) identity.kernels.push_back(kernels.reordering.kernel());
  if (pair.path.copies) identity.kernels.push_back(kernels.copy);
  for (const ProductStep::Identity* product : {&first, &second}) {
    identity.kernels.insert(identity.kernels.end(), product->step_kernels.begin(), product->step_kernels.end());
  }
  identity.standby = first.standby;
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

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const Traffic& traffic = spec_.traffic();
    const int64_t slots = call.m * traffic.top_k;
    // Unsorted, every slot reads its expert's weights for itself.
    if (!path_.sorts() && slots > traffic.total) {
      return Verdict::refuse("{} choices among {} experts are worth sorting", slots, traffic.total);
    }
    const LayerWorkspace workspace = LayerWorkspace::reserve(spec_, call.m, path_, steps);
    std::optional<LayerArgs> args;
    if (call.operands != nullptr) args = lay_out_layer(spec_, call, workspace, path_);

    const auto tokens = static_cast<double>(call.m);
    const double rows = traffic.rows(call.m);
    const auto moves = [&](double bytes_per_column, int64_t columns) {
      constexpr double kStepUs = 1.5;
      return
          [=, this] { return kStepUs + bytes_per_column * static_cast<double>(columns) / device_.usable_bytes_per_us; };
    };

    if (spec_.routes()) {
      const Verdict verdict = kernels_.router->list_steps(call, args ? args->route : RouteArgs{}, steps);
      if (!verdict) return verdict;
    }
    if (path_.sorts()) {
      constexpr double kSortUs = 3;
      const SortLaunch sort = sort_launch(kernels_.sort, slots, traffic.experts, device_);
      if (args) args->sort.ranking_warps = sort.ranking_warps;
      steps.launch_or_compute(
          device_, sort.launch, [] { return kSortUs; }, [&] { return args->sort; });
    }
    if (path_.has_quantizing_steps(spec_)) {
      steps.launch_or_compute(device_, quantizing(spec_.first, call.m), moves(3 * tokens, spec_.hidden()), [&] {
        return QuantizeArgs{args->quantize_x, nullptr, 0, 0, /*trigger_after_wait=*/1};
      });
    }
    if (path_.copies) {
      if (const Verdict verdict = args ? check_copy(args->copy) : Verdict::accept(); !verdict) return verdict;
      steps.launch(copy_rows_launch(kernels_.copy, slots, device_),
                   moves((spec_.quantizes() ? 1 : 2) * (rows + tokens), spec_.hidden()), [&] { return args->copy; });
    }
    if (spec_.reorders())
      kernels_.reordering.list_step(args ? args->reorder_x : Reordering::job_shape(spec_.first.dense.k, slots), steps);
    if (const Verdict verdict = first_->list_steps(first_call(call, args), steps); !verdict) return verdict;
    if (path_.has_quantizing_steps(spec_) && !path_.first_writes_codes) {
      steps.launch_or_compute(device_, quantizing(spec_.second, slots), moves(3 * rows, spec_.intermediate()), [&] {
        return QuantizeArgs{args->quantize_h, nullptr, 0, 0};
      });
    }
    if (spec_.reorders())
      kernels_.reordering.list_step(args ? args->reorder_h : Reordering::job_shape(spec_.second.dense.k, slots), steps);
    if (const Verdict verdict = second_->list_steps(second_call(call, args), steps); !verdict) return verdict;
    if (path_.finalizes()) {
      steps.launch_or_compute(device_, finalize_launch(kernels_.finalize, call.m, spec_.hidden(), device_),
                              moves(spec_.expert_value_bytes() * rows + 2 * tokens, spec_.hidden()),
                              [&] { return args->finalize; });
    }
    return Verdict::accept();
  }

  void prepare(Device& device, int64_t m_min, int64_t m_max) override {
    Tactic::prepare(device, m_min, m_max);
    kernels_.router->load_product_kernels(device);
  }

 private:
  Launch quantizing(const GroupedSpec& product, int64_t rows) const {
    return quantize_launch(kernels_.quantize, quantized_input_shape(product.dense, rows), device_);
  }

  ProductCall first_call(const Call& call, const std::optional<LayerArgs>& args) const {
    if (!args) return {.m = call.m};
    return {.m = call.m,
            .product = &args->first,
            .workspace = call.workspace,
            .schedule = {args->sort.map, args->finalize.slots},
            .work_counter = args->sort.work_counters,
            .leads = true,
            .follows = path_.has_quantizing_steps(spec_) || spec_.reorders() || path_.copies};
  }

  ProductCall second_call(const Call& call, const std::optional<LayerArgs>& args) const {
    if (!args) return {.m = call.m};
    const SortArgs& sort = args->sort;
    const FinalizeArgs& finalize = args->finalize;
    return {.m = call.m,
            .product = &args->second,
            .workspace = call.workspace,
            .schedule = {path_.has_two_maps() ? sort.second_map : sort.map, finalize.slots},
            .work_counter = path_.sorts() ? sort.work_counters + 1 : nullptr,
            .token_sum = {path_.finalizes() ? 0 : finalize.top_k, finalize.weights, finalize.flags},
            .follows = true};
  }

  std::shared_ptr<const ProductStep> first_;
  std::shared_ptr<const ProductStep> second_;
  LayerPath path_;
  StepKernels kernels_;
  const MoeSpec& spec_;
  const DeviceDescription& device_;
};

}  // namespace

Tactics layer_tactics(const MoeSpec& spec, const Target& target) {
  const Catalog& catalog = target.catalog;
  const StepKernels kernels = {std::make_shared<RouterSteps>(spec, target),
                               catalog.find("moe_sort"),
                               catalog.find("quantize"),
                               catalog.find("moe_copy"),
                               catalog.find("moe_finalize"),
                               Reordering(target)};
  Tactics tactics;
  const auto add_pairs = [&](const ProductSteps& firsts, const ProductSteps& seconds, LayerPath path) {
    for (const auto& first : firsts) {
      for (const auto& second : seconds) {
        path.first_writes_codes = first->identity().can_write_fp8_blocks;
        path.first_tile_rows = first->identity().tile_rows;
        path.second_tile_rows = second->identity().tile_rows;
        const bool is_wide = std::min(path.first_tile_rows, path.second_tile_rows) >= kLeastMixedTileRows;
        if (!is_wide && (path.has_two_maps() || path.copies)) continue;
        tactics.push_back(
            std::make_unique<LayerTactic>(ProductPair{first, second, path}, kernels, spec, target.device));
      }
    }
  };
  const auto add_unsorted = [&](const auto& products, LayerPath path) {
    const ProductSteps firsts = products(spec.first, RowTiles::kSlots);
    for (const RowTiles tiles : {RowTiles::kSlots, RowTiles::kTokenSums}) {
      path.tiles = tiles;
      add_pairs(firsts, products(spec.second, tiles), path);
    }
  };
  const auto add_tiles = [&](CodeForm form) {
    const auto products = [&](GroupedSpec product, RowTiles tiles) {
      product.dense.x_is_interleaved = form == CodeForm::kInterleaved;
      if (form == CodeForm::kWidened) product.dense.activations = Format::kBf16;
      return tensor_core_products(product, tiles, target);
    };
    add_unsorted(products, {.form = form});
    const ProductSteps seconds = products(spec.second, RowTiles::kSorted);
    add_pairs(products(spec.first, RowTiles::kSorted), seconds, {.form = form});
    if (kernels.copy != nullptr && spec.first.gather && spec.first.dense.n >= kLeastRowsForCopy &&
        !spec.weight_on_input && !has_ragged_rows(spec.first.dense) && form != CodeForm::kWidened) {
      GroupedSpec in_order = spec.first;
      in_order.gather = false;
      add_pairs(products(in_order, RowTiles::kSorted), seconds, {.copies = true, .form = form});
    }
  };
  add_tiles(spec.first.dense.interleaves_x() ? CodeForm::kInterleaved : CodeForm::kPlain);
  if (spec.quantizes() && spec.activations() == Format::kBf16 && !is_awkward(spec.first.dense) &&
      !is_awkward(spec.second.dense)) {
    const auto quantizing = [&](GroupedSpec product, RowTiles tiles) {
      product.quantizes_x = true;
      return tile_products(product, tiles, target);
    };
    add_unsorted(quantizing, {.products_quantize = true});
  }
  // For few tokens 4-bit weights decode faster to 16 bits. Those tensor cores add in another order.
  if (widens_activations(spec.first.dense.product()) && !spec.first.dense.batch_invariant)
    add_tiles(CodeForm::kWidened);
  if (!is_awkward(spec.first.dense) || !is_awkward(spec.second.dense)) {
    add_pairs(standby_products(spec.first, target), standby_products(spec.second, target), {});
  }
  if (!spec.first.dense.batch_invariant || makes_way_for_generic(tactics, target.device)) {
    add_pairs(plain_products(spec.first, target), plain_products(spec.second, target), {});
  }
  return tactics;
}

}  // namespace gs
