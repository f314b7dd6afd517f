// Grouped products on the tensor cores for any shape and any pointers: the tile kernels with the steps around them
// that they need, and the unaligned kernel.
#include <set>

#include "runtime/base/error.h"
#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/gemm/staging/separate_epilogue.h"
#include "runtime/ops/gemm/staging/staging.h"
#include "runtime/ops/gemm/unaligned/unaligned_kernel.h"
#include "runtime/ops/moe/grouped/product_step.h"

namespace gs {
namespace {

// In wider tiles the unaligned kernel cannot keep up with a copy of the weights.
constexpr int kMostUnalignedTileRows = 96;
constexpr int kLeastTileRowsForCopy = 32;

ProductStep::Identity with_steps(ProductStep::Identity identity, std::string_view suffix,
                                 const std::vector<const Kernel*>& kernels) {
  identity.name += suffix;
  identity.step_kernels.insert(identity.step_kernels.end(), kernels.begin(), kernels.end());
  return identity;
}

// How one product's rows are cut into tiles.
struct RowTiling {
  GroupedSpec spec;
  RowTiles tiles;
  int tile_rows;

  int64_t rows(int64_t m) const { return m * spec.traffic.top_k; }

  double expected_tiles(int64_t m) const {
    return tiles == RowTiles::kSorted ? spec.traffic.tiles(m, tile_rows) : spec.traffic.rows(m);
  }

  TileCut cut(const ProductCall& call) const {
    const int64_t all = rows(call.m);
    return {.token_tiles = tiles == RowTiles::kSorted ? most_tiles(all, spec.dense.batch, tile_rows) : all,
            .tile_tokens = tile_rows,
            .channels = spec.out_channels(),
            .grouped = call.product,
            .schedule = &call.schedule};
  }
};

class StagedProduct final : public ProductStep {
 public:
  StagedProduct(std::shared_ptr<const ProductStep> product, std::shared_ptr<const Staging> staging,
                const GroupedSpec& spec)
      : ProductStep(staged_identity(*product, *staging)),
        product_(std::move(product)),
        staging_(std::move(staging)),
        x_rows_per_token_(spec.gather ? 1 : spec.traffic.top_k) {}

  Verdict list_steps(const ProductCall& call, Steps& steps) const override {
    const GroupedProduct* given = call.product;
    const bool realigns_x = given != nullptr && given->dense.k > 0 && !is_vector_aligned(given->dense.x, 1);
    if (!realigns_x && !staging_->copies_inputs()) return product_->list_steps(call, steps);

    GroupedProduct product = given != nullptr ? *given : GroupedProduct{};
    StagedCall staged = {.operands = product.dense,
                         .x_rows = given != nullptr ? given->x_rows.count : call.m * x_rows_per_token_,
                         .workspace = call.workspace,
                         .realigns_x = realigns_x};
    if (const Verdict verdict = staging_->list_inputs(staged, steps); !verdict) return verdict;
    product.dense = staged.operands;
    ProductCall product_call = call;
    if (given != nullptr) product_call.product = &product;
    return product_->list_steps(product_call, steps);
  }

 private:
  static Identity staged_identity(const ProductStep& product, const Staging& staging) {
    Identity identity = with_steps(product.identity(), staging.suffix(), staging.kernels());
    identity.standby = staging.standby();
    return identity;
  }

  std::shared_ptr<const ProductStep> product_;
  std::shared_ptr<const Staging> staging_;
  int64_t x_rows_per_token_;
};

class SeparateEpilogueProduct final : public ProductStep {
 public:
  SeparateEpilogueProduct(std::shared_ptr<const ProductStep> sums, const SeparateEpilogue& epilogue,
                          const GroupedSpec& spec, RowTiles tiles)
      : ProductStep(with_steps(sums->identity(), kEpilogueSuffix, {epilogue.kernel()})),
        sums_(std::move(sums)),
        epilogue_(epilogue),
        tiling_{spec, tiles, identity().tile_rows} {}

  Verdict list_steps(const ProductCall& call, Steps& steps) const override {
    GroupedProduct product = call.product != nullptr ? *call.product : GroupedProduct{};
    product.dense.epilogue = epilogue_.reserve_sums(tiling_.rows(call.m), 1, call.workspace, steps);
    product.gate_scales = product.x_weights = nullptr;
    product.out_channels = tiling_.spec.dense.n;
    ProductCall sums_call = call;
    if (call.product != nullptr) sums_call.product = &product;
    if (const Verdict verdict = sums_->list_steps(sums_call, steps); !verdict) return verdict;
    return epilogue_.list_step(tiling_.cut(call), product.dense.epilogue, tiling_.spec.traffic.rows(call.m), steps);
  }

 private:
  std::shared_ptr<const ProductStep> sums_;
  SeparateEpilogue epilogue_;
  RowTiling tiling_;
};

class UnalignedProduct final : public ProductStep {
 public:
  UnalignedProduct(const UnalignedKernel& kernel, const RowTiling& tiling, Tier tier)
      : ProductStep({.name = fmt::format("{}_t{}", kernel.name(), tiling.tile_rows),
                     .tile_rows = tiling.tile_rows,
                     .tier = tier,
                     .kernel = &kernel.kernel()}),
        kernel_(kernel),
        tiling_(tiling) {}

  Verdict list_steps(const ProductCall& call, Steps& steps) const override {
    const Traffic& traffic = tiling_.spec.traffic;
    const double tiles = tiling_.expected_tiles(call.m);
    const double matrices = tiling_.tiles == RowTiles::kSorted ? traffic.tiles(call.m, kMostGroupedRows) : tiles;
    return kernel_.list_step(tiling_.cut(call), {traffic.rows(call.m), tiles, matrices}, steps);
  }

 private:
  UnalignedKernel kernel_;
  RowTiling tiling_;
};

ProductSteps staged_products(const GroupedSpec& spec, RowTiles tiles, const Target& target) {
  const auto staging = std::make_shared<const Staging>(spec.dense, target);
  // A copy takes every expert's weights, which unsorted tokens are too few to repay.
  if (!staging->is_possible() || (staging->copies_weights() && tiles != RowTiles::kSorted)) return {};
  GroupedSpec inner = spec;
  inner.dense = staging->inner_spec();
  ProductSteps products = tile_products(inner, tiles, target);
  if (staging->copies_weights()) {
    std::erase_if(products, [](const auto& product) { return product->identity().tile_rows < kLeastTileRowsForCopy; });
  }
  for (auto& product : products) product = std::make_shared<StagedProduct>(product, staging, spec);
  return products;
}

void add_separate_epilogues(const GroupedSpec& spec, RowTiles tiles, const Target& target, ProductSteps& products) {
  const GroupedSpec ungated = {sums_spec(spec.dense), spec.dense.n, spec.gather, spec.traffic};
  const SeparateEpilogue epilogue(spec.dense, target);
  for (const auto& sums : staged_products(ungated, tiles, target)) {
    products.push_back(std::make_shared<SeparateEpilogueProduct>(sums, epilogue, spec, tiles));
  }
}

// A layer's products share a tile map, so it takes each height of tile that the other one's kernels have.
void add_unaligned(const GroupedSpec& spec, RowTiles tiles, const Target& target, ProductSteps& products) {
  std::set<int> heights;
  for (const auto& product : tile_products(spec, tiles, target)) heights.insert(product->identity().tile_rows);
  heights.erase(heights.upper_bound(kMostUnalignedTileRows), heights.end());
  for (const UnalignedKernel& kernel : unaligned_kernels(spec.dense, target)) {
    heights.insert(tiles == RowTiles::kSorted ? kernel.tile_tokens() : kSlotTileRows);
    for (const int height : heights) {
      products.push_back(std::make_shared<UnalignedProduct>(kernel, RowTiling{spec, tiles, height}, Tier::kNative));
    }
  }
}

}  // namespace

ProductSteps tensor_core_products(const GroupedSpec& spec, RowTiles tiles, const Target& target) {
  const GemmSpec& dense = spec.dense;
  const Staging staging(dense, target);
  const bool needs_copy = staging.copies_weights();
  const bool has_gates_to_pair = has_ragged_gates(staging.inner_spec());
  // The three ways round differently. Where a batch-invariant product must have one for every M, it is the first of
  // these that needs no copy of all experts.
  ProductSteps products;
  if (!dense.batch_invariant || !(needs_copy || has_gates_to_pair)) products = staged_products(spec, tiles, target);
  if (!is_awkward(dense) || tiles == RowTiles::kTokenSums) return products;
  if (has_gates_to_pair && !(dense.batch_invariant && needs_copy)) {
    add_separate_epilogues(spec, tiles, target, products);
  }
  if (!dense.batch_invariant || needs_copy) add_unaligned(spec, tiles, target, products);
  return products;
}

ProductSteps standby_products(const GroupedSpec& spec, const Target& target) {
  ProductSteps products;
  if (spec.dense.batch_invariant) return products;
  for (const UnalignedKernel& kernel : unaligned_kernels(spec.dense, target)) {
    if (!kernel.is_default()) continue;
    const RowTiling tiling = {spec, RowTiles::kSorted, kernel.tile_tokens()};
    products.push_back(std::make_shared<UnalignedProduct>(kernel, tiling, Tier::kGeneric));
  }
  return products;
}

}  // namespace gs
