#include "runtime/ops/permute/tactics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/ops/permute/route_table.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

struct PermuteShape {
  int vector_bytes;
  int rows;
  int threads;
};

bool rows_have_alignment(std::span<const PermuteTensor> tensors, int64_t m, int bytes) {
  return std::all_of(tensors.begin(), tensors.end(), [&](const PermuteTensor& tensor) {
    return tensor.address % bytes == 0 && (m == 1 || tensor.stride_bytes % bytes == 0);
  });
}

class GpuPermuteTactic final : public PermuteTactic {
 public:
  GpuPermuteTactic(const Kernel& kernel, Tier tier, const PermuteProblem& problem, std::shared_ptr<Memory> table,
                   const DeviceDescription& device, PermuteShape shape)
      : PermuteTactic({.name = kernel.name, .tier = tier, .kernels = {&kernel}}, problem, std::move(table)),
        device_(device),
        shape_(shape) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const int bytes = shape_.vector_bytes;
    if (problem().granule_bytes() % bytes != 0) {
      return Verdict::refuse("features are aligned to {} bytes, but this kernel moves {} at a time",
                             problem().granule_bytes(), bytes);
    }
    if (const auto* operands = call.operands_as<PermuteOperands>()) {
      if (!rows_have_alignment(std::span(operands->sources, problem().routes().source_widths.size()), call.m, bytes) ||
          !rows_have_alignment(std::span(operands->destinations, problem().routes().destination_widths.size()), call.m,
                               bytes)) {
        return Verdict::refuse("this kernel needs every row of every tensor aligned to {} bytes", bytes);
      }
    }
    const int64_t blocks = capped_grid(ceil_div(moves(call.m), shape_.threads), shape_.threads, device_.limits);
    steps.launch(
        {.kernel = kernels()[0], .grid = {blocks}, .block = {shape_.threads}}, [&] { return time_us(call.m); },
        [&] { return arguments(call); });
    return Verdict::accept();
  }

 private:
  // The memory's time, or the waits of the waves if they hold too few bytes to hide them.
  double time_us(int64_t m) const {
    constexpr double kStartUs = 2;
    constexpr double kWaveUs = 1;
    constexpr double kThreadsPerSm = 1024;
    constexpr double kAccessesPerSmUs = 20e3;

    const auto threads = static_cast<double>(moves(m).value());
    const double memory_us = problem().work(m).bytes / (0.9 * device_.usable_bytes_per_us);
    const double wait_us = std::ceil(threads / (kThreadsPerSm * device_.sm_count)) * kWaveUs;
    const double issue_us =
        std::ceil(threads / (kPermuteThreads * device_.sm_count)) * kPermuteThreads * shape_.rows / kAccessesPerSmUs;
    return kStartUs + std::max({memory_us, wait_us, issue_us}) + 0.1 * (wait_us + issue_us);
  }

  Size moves(int64_t m) const { return Size(ceil_div(m, shape_.rows)) * (problem().row_bytes() / shape_.vector_bytes); }

  const DeviceDescription& device_;
  PermuteShape shape_;
};

}  // namespace

void PermuteTactic::prepare(Device& device, int64_t m_min, int64_t m_max) {
  Tactic::prepare(device, m_min, m_max);
  if (*table_) return;
  const std::vector<PermuteEntry> entries = route_table(problem_.routes(), problem_.granule());
  const auto bytes = static_cast<int64_t>(std::span(entries).size_bytes());
  Memory memory = device.allocate(bytes);
  device.upload(memory.get(), entries.data(), bytes, nullptr);
  *table_ = std::move(memory);
}

PermuteArgs PermuteTactic::arguments(const Call& call) const {
  PermuteArgs args = {.operands = *call.operands_as<PermuteOperands>(),
                      .table = reinterpret_cast<const PermuteEntry*>(table_->get()),
                      .m = call.m,
                      .row_bytes = 0,
                      .granule_bytes_log2 = std::countr_zero(static_cast<uint64_t>(problem_.granule_bytes())),
                      .format = problem_.spec().format};
  const std::vector<int64_t>& widths = problem_.routes().destination_widths;
  for (size_t i = 0; i < widths.size(); ++i) {
    args.operands.destinations[i].address -= args.row_bytes;
    args.row_bytes += widths[i] * problem_.spec().element_bytes();
  }
  return args;
}

Tactics gpu_permute_tactics(const PermuteProblem& problem, const Target& target) {
  const int element_bytes = problem.spec().element_bytes();
  const auto table = std::make_shared<Memory>();
  Tactics tactics;
  const auto add = [&](const Kernel& kernel, Tier tier, PermuteShape shape) {
    tactics.push_back(std::make_unique<GpuPermuteTactic>(kernel, tier, problem, table, target.device, shape));
  };
  for (const Kernel& kernel : target.catalog.of_family("permute")) {
    const auto vector_bytes = static_cast<int>(kernel.knobs.integer("vectorBytes"));
    if (vector_bytes < element_bytes) continue;
    add(kernel, Tier::kNative, {vector_bytes, static_cast<int>(kernel.knobs.integer("tileM")), kPermuteThreads});
  }
  if (const Kernel* kernel = target.catalog.find("generic_permute")) {
    const int threads = threads_within_limits(kPermuteThreads, 1, target.device.limits);
    add(*kernel, Tier::kGeneric, {element_bytes, kGenericPermuteRows, threads});
  }
  return tactics;
}

}  // namespace gs
