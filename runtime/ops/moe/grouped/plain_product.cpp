// The grouped products that take any format and alignment: the generic kernel, and the host's.
#include <algorithm>

#include "kernels/args/generic_tile_shape.h"
#include "runtime/base/error.h"
#include "runtime/ops/gemm/host/host_tile.h"
#include "runtime/ops/moe/grouped/product_step.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

class PlainProduct final : public ProductStep {
 public:
  PlainProduct(Identity identity, const GroupedSpec& spec, const DeviceDescription& device)
      : ProductStep(std::move(identity)), spec_(spec), device_(device) {}

  Verdict list_steps(const ProductCall& call, Steps& steps) const override {
    constexpr int kBlocksPerSm = 64;
    const int threads = threads_within_limits(kGenericThreads, kWarpSize, device_.limits);
    const Size items = Size(most_tiles(call.m * spec_.traffic.top_k, spec_.dense.batch, kGenericTileTokens)) *
                       generic_tile_columns(spec_.dense.n);
    const Size blocks = std::min(ceil_div(items, threads / kWarpSize), Size(device_.sm_count) * kBlocksPerSm);
    const Launch launch = {
        .kernel = identity().kernel, .grid = {capped_grid(blocks, threads, device_.limits)}, .block = {threads}};
    steps.launch_or_compute(
        device_, launch, [&] { return time_us(call.m); },
        [&] {
          return GenericGroupedArgs{*call.product, call.schedule.map};
        });
    return Verdict::accept();
  }

 private:
  double time_us(int64_t m) const {
    const GemmSpec& dense = spec_.dense;
    const int rows = std::max(identity().tile_rows, 16);
    const double tiles = spec_.traffic.tiles(m, identity().tile_rows);
    if (device_.is_host()) {
      return std::max(1.0, tiles * static_cast<double>(ceil_div(dense.n, rows)) / std::max(device_.sm_count, 1)) *
             estimate_host_tile_us(dense.activations, dense.weights, dense.k, spec_.traffic.rows(m) / tiles, rows);
    }
    const double waves = tiles * static_cast<double>(generic_tile_columns(dense.n)) / (12.0 * device_.sm_count);
    const double step_us = is_16_bit(dense.weights) && dense.layout == Layout::kPlain ? 0.6 : 3;
    return 4 + std::max(waves, 1.0) * static_cast<double>(ceil_div(dense.k, kWarpSize) + 2) * step_us;
  }

  GroupedSpec spec_;
  const DeviceDescription& device_;
};

}  // namespace

ProductSteps plain_products(const GroupedSpec& spec, const Target& target) {
  ProductSteps steps;
  const auto add = [&](ProductStep::Identity identity) {
    steps.push_back(std::make_shared<PlainProduct>(std::move(identity), spec, target.device));
  };
  if (target.device.is_host()) {
    for (const HostBlocking blocking : kHostBlockings) {
      add({fmt::format("host_t{}", blocking.tokens), blocking.tokens, Backend::kHost});
    }
  } else if (const Kernel* generic = target.catalog.find("generic_grouped")) {
    add({generic->name, kGenericTileTokens, Backend::kRegistry, Tier::kGeneric, generic});
  }
  return steps;
}

}  // namespace gs
