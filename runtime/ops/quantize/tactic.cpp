#include "runtime/ops/quantize/tactic.h"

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

  Verdict plan(const Call& call, Plan& plan) const override {
    const QuantizeSpec& spec = problem_.spec();
    QuantizeOperands shape = {};
    shape.batch = 1;
    shape.m = call.m;
    shape.k = spec.k;
    shape.output = spec.output;
    shape.scale_layout = spec.scale_layout;
    Launch launch = quantize_launch(kernels()[0], shape, device_);
    if (spec.dynamic) {
      launch.grid.x = std::min(launch.grid.x, Size(kMostPeaks));
      plan.reserve(kMostPeaks * sizeof(float));
      plan.add(launch);
    }
    plan.add(launch);
    return Verdict::accept();
  }

  double estimate_us(int64_t m) const override {
    return (problem_.spec().dynamic ? 2 : 1) * (2 + floor_us(problem_.work(m), device_));
  }

  void execute(const Call& call, const ApprovedPlan& approved, Device& device) const override {
    QuantizeArgs args = {*static_cast<const QuantizeOperands*>(call.operands), nullptr, 0, 0};
    if (problem_.spec().dynamic) {
      const ApprovedLaunch& first = approved.launches().front();
      args.peaks = reinterpret_cast<float*>(call.workspace);
      args.peak_count = static_cast<int32_t>(first.grid()[0]);
      device.launch(first, QuantizeArgs{args.operands, args.peaks, args.peak_count, 1}, call.queue);
    }
    device.launch(approved.launches().back(), args, call.queue);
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

  Verdict plan(const Call& /*call*/, Plan& /*plan*/) const override { return Verdict::accept(); }
  double estimate_us(int64_t m) const override { return 1 + 5e-3 * static_cast<double>(m * spec_.k); }
  void execute(const Call& call, const ApprovedPlan& /*approved*/, Device& device) const override {
    quantize_on_host(device, *static_cast<const QuantizeOperands*>(call.operands), spec_.dynamic);
  }

 private:
  QuantizeSpec spec_;
};

}  // namespace

Launch quantize_launch(const Kernel* kernel, const QuantizeOperands& shape, const DeviceDescription& device) {
  constexpr int kWarp = 32;
  constexpr int kBlocksPerSm = 64;
  const bool by_rows = shape.output == Format::kFp8Row;
  // With rows enough to fill the device, smaller blocks hide each other's waits.
  const int64_t widest = shape.m > device.sm_count ? kJobThreads : kQuantizeMaxThreads;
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
