#include "runtime/ops/gemm/generic/tactics.h"

#include <algorithm>

#include "kernels/args/gemm_operands.h"
#include "kernels/args/generic_tile_shape.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

class GenericGemmTactic : public Tactic {
 public:
  GenericGemmTactic(const GemmSpec& spec, const DeviceDescription& device, const Kernel& kernel)
      : Tactic({.name = kernel.name, .tier = Tier::kGeneric, .kernels = {&kernel}}), spec_(spec), device_(device) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const int threads = threads_within_limits(kGenericThreads, kWarpSize, device_.limits);
    const Size wanted = std::min(ceil_div(tiles(call.m), threads / kWarpSize), Size(device_.sm_count) * kBlocksPerSm);
    steps.launch(
        {.kernel = kernels()[0], .grid = {capped_grid(wanted, threads, device_.limits)}, .block = {threads}},
        [&] { return time_us(call.m); }, [&] { return *call.operands_as<GemmOperands>(); });
    return Verdict::accept();
  }

 private:
  // A warp waits for memory in every step of 32 along K, and once per row unless both operands are 16-bit.
  double time_us(int64_t m) const {
    const double step_us = is_16_bit(spec_.weights) && spec_.layout == Layout::kPlain ? 0.6 : 3;
    const double resident_warps = 16.0 * device_.sm_count;
    const double waves = std::max(1.0, static_cast<double>(tiles(m).value()) / resident_warps);
    return 4 + waves * static_cast<double>(ceil_div(spec_.k, kWarpSize) + 2) * step_us;
  }

  static constexpr int kBlocksPerSm = 64;  // many waves, so that the last matters little

  Size tiles(int64_t m) const {
    return Size(ceil_div(m, kGenericTileTokens)) * ceil_div(spec_.n, kGenericTileRows) * spec_.batch;
  }

  GemmSpec spec_;
  const DeviceDescription& device_;
};

}  // namespace

Tactics generic_gemm_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  if (const Kernel* kernel = target.catalog.find("generic")) {
    tactics.push_back(std::make_unique<GenericGemmTactic>(spec, target.device, *kernel));
  }
  return tactics;
}

}  // namespace gs
