#include <algorithm>

#include "runtime/ops/common/words.h"
#include "runtime/ops/norm/problem.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

class NormTactic final : public Tactic {
 public:
  NormTactic(const NormProblem& problem, const DeviceDescription& device, const Kernel& kernel)
      : Tactic({.name = kernel.name, .kernels = {&kernel}}), problem_(problem), device_(device) {}

  // The width alone decides the block, and with it the order of summation.
  Verdict list_steps(const Call& call, Steps& steps) const override {
    constexpr int kBlocksPerSm = 64;
    // Blocks that start early crowd onto the few SMs that the product before leaves free.
    constexpr int64_t kMostEarlyRows = 16;
    const QuantizeSpec& spec = problem_.spec().rows;
    QuantizeOperands shape = {};
    shape.m = call.m;
    shape.k = spec.k;
    shape.output = spec.output;
    shape.scale_layout = spec.scale_layout;
    const int64_t wanted = std::min<int64_t>(round_up(shape.padded_runs(), 32).value(), kNormMaxThreads);
    const int threads = threads_within_limits(static_cast<int>(wanted), 32, device_.limits);
    const Size blocks = std::min(Size(shape.padded_rows()), Size(device_.sm_count) * kBlocksPerSm);
    steps.launch(
        {.kernel = kernels()[0],
         .grid = {capped_grid(blocks, threads, device_.limits)},
         .block = {threads},
         .may_start_early = call.m <= kMostEarlyRows},
        [&] { return 2 + floor_us(problem_.work(call.m), device_); }, [&] { return *call.operands_as<NormArgs>(); });
    return Verdict::accept();
  }

 private:
  const NormProblem& problem_;
  const DeviceDescription& device_;
};

class HostNormTactic final : public Tactic {
 public:
  explicit HostNormTactic(int64_t k) : Tactic({.name = "host_norm", .backend = Backend::kHost}), k_(k) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    steps.compute([&] { return 1 + 1e-2 * static_cast<double>(call.m * k_); },
                  [&](Device& device) { normalize_on_host(device, *call.operands_as<NormArgs>()); });
    return Verdict::accept();
  }

 private:
  int64_t k_;
};

bool norm_kernel_takes(const Kernel& kernel, const QuantizeSpec& spec) {
  return kernel.knobs.text("input") == word_of(spec.input) && kernel.knobs.text("output") == word_of(spec.output);
}

}  // namespace

Tactics NormProblem::tactics(const Target& target) const {
  Tactics tactics;
  if (target.device.is_host()) {
    tactics.push_back(std::make_unique<HostNormTactic>(spec_.rows.k));
    return tactics;
  }
  for (const Kernel& kernel : target.catalog.of_family("norm")) {
    if (norm_kernel_takes(kernel, spec_.rows))
      tactics.push_back(std::make_unique<NormTactic>(*this, target.device, kernel));
  }
  return tactics;
}

}  // namespace gs
