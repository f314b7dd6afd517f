#include "runtime/ops/gemm/unaligned/unaligned_kernel.h"

#include <algorithm>
#include <cmath>

#include "kernels/gemm/unaligned/args.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/gemm/staging/extents.h"

namespace gs {
namespace {

class UnalignedTactic final : public Tactic {
 public:
  UnalignedTactic(const UnalignedKernel& kernel, const GemmSpec& spec)
      : Tactic({.name = kernel.name(), .tier = unaligned_tier(spec), .kernels = {&kernel.kernel()}}), kernel_(kernel) {}

  Verdict list_steps(const Call& call, Steps& steps) const override { return kernel_.list_dense_step(call, 0, steps); }

 private:
  UnalignedKernel kernel_;
};

bool unaligned_kernel_takes(const Kernel& kernel, const GemmSpec& spec) {
  const auto name_of = [](Format format) { return traits_of(is_fp8(format) ? Format::kFp8 : format).name; };
  return !spec.needs_tile_kernel() && kernel.knobs.text("weights") == name_of(spec.weights) &&
         kernel.knobs.text("activations") == name_of(spec.activations) &&
         (spec.layout == Layout::kPlain || is_four_bit(spec.weights));
}

}  // namespace

UnalignedKernel::UnalignedKernel(const Kernel& kernel, const KernelVariant& variant, const GemmSpec& spec,
                                 const DeviceDescription& device)
    : kernel_(&kernel),
      name_(&variant.name),
      spec_(spec),
      device_(&device),
      tile_tokens_(static_cast<int>(kernel.knobs.integer("tileM"))),
      tile_rows_(static_cast<int>(variant.launch_knobs.integer("tileN"))),
      warps_(static_cast<int>(variant.launch_knobs.integer("numWarps"))) {}

int64_t UnalignedKernel::k_steps() const { return ceil_div(spec_.k, unaligned_step(spec_.weights)); }

bool UnalignedKernel::is_default() const {
  constexpr int kWarps = 4;
  return tile_rows_ == 16 * kUnalignedRowTiles && warps_ == (k_steps() >= int64_t{2} * kWarps ? kWarps : 1);
}

Verdict UnalignedKernel::list_step(const TileCut& cut, const UnalignedWork& work, Steps& steps) const {
  if (const Verdict verdict = cut.check(spec_, tile_channels()); !verdict) return verdict;
  if (warps_ > std::max<int64_t>(k_steps(), 1)) {
    return Verdict::refuse("{} warps are more than K's {} steps", warps_, k_steps());
  }
  const Launch launch = {.kernel = kernel_,
                         .grid = {cut.count(tile_channels())},
                         .block = {int64_t{32} * warps_},
                         .shared_bytes = unaligned_shared_bytes(tile_tokens_, warps_)};
  steps.launch(
      launch, [&] { return time_us(cut, work); },
      [&] {
        const ProductTiles tiles = cut.tiles(spec_, tile_channels());
        const GemmOperands& operands = tiles.product.dense;
        const bool is_grouped = cut.grouped != nullptr;
        return UnalignedArgs{.tiles = tiles,
                             .packed = packed_layout_of(spec_),
                             .x_end = end_of(operands.x, is_grouped ? 1 : spec_.batch,
                                             is_grouped ? tiles.product.x_rows.count : operands.m, spec_.k),
                             .weights_end = end_of(operands.weights, spec_.batch, spec_.n, spec_.k),
                             .group_size = Divisor::of(std::max<int64_t>(block_length(spec_), 1)),
                             .row_tiles = tile_rows_ / 16};
      });
  return Verdict::accept();
}

Verdict UnalignedKernel::list_dense_step(const Call& call, int64_t first_channel, Steps& steps) const {
  TileCut cut = TileCut::of_dense(spec_, call.m, tile_tokens_, call.operands_as<GemmOperands>());
  cut.first_channel = first_channel;
  const auto batch = static_cast<double>(spec_.batch);
  return list_step(cut, {batch * static_cast<double>(call.m), static_cast<double>(cut.token_tiles.value()), batch},
                   steps);
}

// The slowest of memory, an SM's loads and instructions, and a warp's chain of waits, and a little of the other two.
// The cycles are a least-squares fit on an H100.
double UnalignedKernel::time_us(const TileCut& cut, const UnalignedWork& work) const {
  const KernelCosts& costs = device_->costs;
  constexpr int kRegistersPerSm = 65536;
  constexpr double kWarpStartCycles = 240;
  constexpr double kLoneWarpSlowdown = 7.9;  // against a full SM
  const double tile_tokens = work.tokens / std::max(work.token_tiles, 1e-9);
  const double passes = std::max(std::ceil(tile_tokens / tile_tokens_), 1.0);
  const double outputs = tile_tokens / passes * tile_channels();
  const auto columns = static_cast<double>(cut.columns(tile_channels()));
  const double blocks_per_sm = std::ceil(work.token_tiles * columns / device_->sm_count);
  const int resident = std::max(kRegistersPerSm / (32 * warps_ * std::max(kernel_->registers, 32)), 1);

  const double row_cycles = is_16_bit(spec_.weights) ? 4.4 : (is_fp8(spec_.weights) ? 7.9 : 8.8);
  const double token_cycles = is_16_bit(spec_.weights) ? 3.1 : 7.2;
  const double step_us = (tile_rows_ * row_cycles + tile_tokens / passes * token_cycles) / costs.cycles_per_us;
  const double pass_us =
      static_cast<double>(k_steps()) * step_us + (kWarpStartCycles * warps_ + outputs) / costs.cycles_per_us;
  const double sm_us = blocks_per_sm * passes * pass_us;

  const auto turns = static_cast<double>(ceil_div(k_steps(), warps_));
  const double output_waits = std::ceil(outputs / (32 * warps_)) * (cut.schedule != nullptr ? 1.6 : 0.85);
  const double warp_us = turns * kLoneWarpSlowdown * step_us + (0.63 * turns + 3.2 + output_waits) * costs.gemv_wait_us;
  const double wait_us = std::max(blocks_per_sm / resident, 1.0) * passes * warp_us;

  const double weight_bytes = work.matrices * columns * tile_rows_ * static_cast<double>(spec_.k) *
                              bytes_per_value(spec_.weights, block_length(spec_), spec_.zero_points);
  const double memory_us = weight_bytes / (0.9 * device_->usable_bytes_per_us);
  const double slowest_us = std::max({memory_us, sm_us, wait_us});
  return costs.gemv_launch_us + slowest_us + 0.15 * (memory_us + sm_us + wait_us - slowest_us);
}

std::vector<UnalignedKernel> unaligned_kernels(const GemmSpec& spec, const Target& target) {
  std::vector<UnalignedKernel> kernels;
  for (const Kernel& kernel : target.catalog.of_family("unaligned")) {
    if (!unaligned_kernel_takes(kernel, spec)) continue;
    for (const KernelVariant& variant : kernel.variants) {
      const UnalignedKernel candidate(kernel, variant, spec, target.device);
      if (candidate.is_default() || (is_awkward(spec) && !spec.batch_invariant)) kernels.push_back(candidate);
    }
  }
  return kernels;
}

Tier unaligned_tier(const GemmSpec& spec) { return is_awkward(spec) ? Tier::kNative : Tier::kGeneric; }

Tactics unaligned_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  for (const UnalignedKernel& kernel : unaligned_kernels(spec, target)) {
    tactics.push_back(std::make_unique<UnalignedTactic>(kernel, spec));
  }
  return tactics;
}

}  // namespace gs
