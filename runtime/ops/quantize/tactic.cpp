#include "runtime/ops/quantize/step.h"

#include <algorithm>

#include "kernels/primitives/grid_stride.h"
#include "runtime/ops/quantize/problem.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

class QuantizeTactic final : public Tactic {
 public:
  QuantizeTactic(const QuantizeProblem& problem, const DeviceDescription& device, const Kernel& kernel)
      : Tactic({.name = kernel.name, .kernels = {&kernel}}), problem_(problem), device_(device) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const QuantizeSpec& spec = problem_.spec();
    QuantizeOperands shape = {};
    shape.batch = 1;
    shape.m = call.m;
    shape.k = spec.k;
    shape.output = spec.output;
    shape.scale_layout = spec.scale_layout;
    Launch launch = quantize_launch(kernels()[0], shape, device_);
    const auto pass_us = [&] { return 2 + floor_us(problem_.work(call.m), device_); };
    const auto* operands = call.operands_as<QuantizeOperands>();
    float* peaks = nullptr;
    int32_t peak_count = 0;
    if (spec.dynamic) {
      launch.grid.x = std::min(launch.grid.x, Size(kMostPeaks));
      peaks = workspace_at<float>(call.workspace, steps.reserve(kMostPeaks * sizeof(float)));
      peak_count = static_cast<int32_t>(launch.grid.x.value());
      steps.launch(launch, pass_us, [&] { return QuantizeArgs{*operands, peaks, peak_count, /*finds_peaks=*/1}; });
    }
    steps.launch(launch, pass_us, [&] { return QuantizeArgs{*operands, peaks, peak_count, /*finds_peaks=*/0}; });
    return Verdict::accept();
  }

 private:
  static constexpr int64_t kMostPeaks = 1024;

  const QuantizeProblem& problem_;
  const DeviceDescription& device_;
};

class HostQuantizeTactic final : public Tactic {
 public:
  explicit HostQuantizeTactic(const QuantizeSpec& spec)
      : Tactic({.name = "host_quantize", .backend = Backend::kHost}), spec_(spec) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    steps.compute(
        [&] { return 1 + 5e-3 * static_cast<double>(call.m * spec_.k); },
        [&](Device& device) { quantize_on_host(device, *call.operands_as<QuantizeOperands>(), spec_.dynamic); });
    return Verdict::accept();
  }

 private:
  QuantizeSpec spec_;
};

}  // namespace

Launch quantize_launch(const Kernel* kernel, const QuantizeOperands& shape, const DeviceDescription& device) {
  constexpr int kWarp = 32;
  constexpr int kBlocksPerSm = 64;
  const bool by_rows = shape.has_row_scales();
  // With rows enough to fill the device, smaller blocks hide each other's waits. One that can hold its row also finds
  // room sooner beside the blocks of the product before it.
  const bool holds_row = shape.input != Format::kFp32 && shape.runs() <= int64_t{kJobThreads} * kHeldRuns;
  const int64_t widest = holds_row || shape.m > device.sm_count ? kJobThreads : kQuantizeMaxThreads;
  const int64_t wanted = by_rows ? std::min(round_up(shape.runs(), kWarp).value(), widest) : kJobThreads / 2;
  const int threads = threads_within_limits(static_cast<int>(wanted), kWarp, device.limits);
  const Size blocks =
      by_rows ? shape.m : ceil_div(Size(shape.batch) * shape.padded_rows() * shape.padded_runs(), threads);
  return {.kernel = kernel,
          .grid = {capped_grid(std::min(blocks, Size(device.sm_count) * kBlocksPerSm), threads, device.limits)},
          .block = {threads}};
}

Tactics QuantizeProblem::tactics(const Target& target) const {
  Tactics tactics;
  if (target.device.is_host()) {
    tactics.push_back(std::make_unique<HostQuantizeTactic>(spec_));
  } else if (const Kernel* kernel = target.catalog.find("quantize")) {
    tactics.push_back(std::make_unique<QuantizeTactic>(*this, target.device, *kernel));
  }
  return tactics;
}

}  // namespace gs
