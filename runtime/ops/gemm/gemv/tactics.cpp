#include "runtime/ops/gemm/gemv/tactics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/args/gemv.h"
#include "runtime/ops/gemm/gemv/alignment.h"

namespace gs {
namespace {

// What planning needs to know of a GEMV cubin.
struct GemvKernelTraits {
  int tokens = 1;  // per pass over the weights
  int step = 0;
  int steps_in_flight = 1;
  int k_multiple = 0;
  int x_alignment = 16;  // in bytes, of every row
  int weight_alignment = 16;
  // Instructions per step: for the weights, and for each token.
  double decode_cost = 0;
  double token_cost = 0;
};

GemvKernelTraits gemv_traits(const GemmSpec& spec, const Kernel& kernel) {
  const int step = gemv_step(spec.weights);
  const bool is_packed = spec.layout == Layout::kPacked;
  return {.tokens = static_cast<int>(kernel.knobs.integer("tileM")),
          .step = step,
          .steps_in_flight = gemv_steps_in_flight(spec.weights),
          .k_multiple = is_packed ? 2 : step,
          .x_alignment = is_packed ? 4 : 16,
          .weight_alignment = is_packed ? 16 : step * bits_of(spec.weights) / 8,
          .decode_cost = 20 + step * (is_four_bit(spec.weights) ? 6.0 : 2.5),
          .token_cost = 10 + step * 3.0};
}

GemvUnits gemv_units(const GemmSpec& spec) {
  return {RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order), spec.layout == Layout::kPacked ? 3 : 0};
}

class GemvTactic : public Tactic {
 public:
  GemvTactic(const GemmSpec& spec, const DeviceDescription& device, const Kernel& kernel, const KernelVariant& variant)
      : Tactic({.name = variant.name, .kernels = {&kernel}}),
        spec_(spec),
        device_(device),
        traits_(gemv_traits(spec, kernel)),
        units_(gemv_units(spec)),
        teams_(variant.launch_knobs.integer("tileN") / kGemvTeamRows),
        tiles_on_y_(variant.launch_knobs.text("gridOrder") == "n_on_y") {}

  // The grid is one block per tile and batch, never capped: whether it fits is the gate's to say.
  Verdict list_steps(const Call& call, Steps& steps) const override {
    if (call.m > kGemvMaxTokens) return Verdict::refuse("M is {}, but a GEMV takes at most {}", call.m, kGemvMaxTokens);
    if (spec_.k > kLargestK) return Verdict::refuse("K is {}, but a GEMV takes at most {}", spec_.k, kLargestK);
    if (spec_.k % traits_.k_multiple != 0) {
      return Verdict::refuse("K is {}, but this GEMV needs a multiple of {}", spec_.k, traits_.k_multiple);
    }
    if (call.operands != nullptr) {
      const Verdict aligned = check_gemv_alignment(operands_of(call), traits_.x_alignment, traits_.weight_alignment);
      if (!aligned) return aligned;
    }
    const Extent grid = tiles_on_y_ ? Extent{spec_.batch, tiles()} : Extent{tiles(), spec_.batch};
    steps.launch(
        {.kernel = kernels()[0], .grid = grid, .block = {kGemvThreads}}, [&] { return time_us(call.m); },
        [&] { return arguments(call); });
    return Verdict::accept();
  }

 private:
  // The slowest of memory, instruction issue and a thread's chain of waits, and a little of the other two.
  double time_us(int64_t m) const {
    const KernelCosts& costs = device_.costs;
    constexpr double kPassCost = 300;  // addresses, the reduction and the epilogue

    const double blocks_per_sm = std::ceil(static_cast<double>(tiles()) * spec_.batch / device_.sm_count);
    const double passes = ceil_div(m, traits_.tokens);
    const double steps = ceil_div(ceil_div(spec_.k, traits_.step), kGemvThreads / teams_);
    const double instructions = passes * (kPassCost + steps * traits_.decode_cost) + m * steps * traits_.token_cost;
    const double waves = std::max(1.0, blocks_per_sm / resident_blocks());

    const double memory_us = weight_bytes() / (0.9 * device_.usable_bytes_per_us);
    const double issue_us = blocks_per_sm * kGemvThreads * instructions / costs.sm_instructions_per_us;
    const double wait_us = waves * passes * (1 + std::ceil(steps / traits_.steps_in_flight)) * costs.gemv_wait_us;
    const double slowest_us = std::max({memory_us, issue_us, wait_us});
    const double estimate = costs.gemv_launch_us + slowest_us + 0.15 * (memory_us + issue_us + wait_us - slowest_us);
    return tiles_on_y_ ? 1.01 * estimate : estimate;  // neighbouring blocks no longer share an x
  }

  GemvArgs arguments(const Call& call) const {
    return {.operands = operands_of(call),
            .units = units_,
            .unit_count = units_.count(kGemvTeamRows),
            .teams_log2 = std::countr_zero(static_cast<uint64_t>(teams_)),
            .tiles_on_y = tiles_on_y_ ? 1 : 0};
  }

  static constexpr int64_t kLargestK = int64_t{1} << 30;  // positions along K are 32-bit

  static const GemmOperands& operands_of(const Call& call) { return *call.operands_as<GemmOperands>(); }

  // A ragged N leaves a few packed units half empty; the last block takes those on.
  int64_t tiles() const {
    if (spec_.layout == Layout::kPacked) return ceil_div(spec_.n, teams_ * kGemvTeamRows);
    return ceil_div(units_.count(kGemvTeamRows), teams_);
  }

  double weight_bytes() const {
    const double bits = is_four_bit(spec_.weights) ? 4.5 : bits_of(spec_.weights);
    return bits / 8 * spec_.n * spec_.k * spec_.batch;
  }

  int resident_blocks() const {
    constexpr int kRegistersPerSm = 65536;
    return kRegistersPerSm / (kGemvThreads * std::max(kernels()[0]->registers, 32));
  }

  GemmSpec spec_;
  const DeviceDescription& device_;
  GemvKernelTraits traits_;
  GemvUnits units_;
  int64_t teams_;  // per block
  bool tiles_on_y_;
};

bool gemv_kernel_takes(const Kernel& kernel, const GemmSpec& spec) {
  const Format family = is_fp8(spec.weights) ? Format::kFp8 : spec.weights;  // one cubin has all of FP8's scalings
  return !widens_activations(spec.product()) && !spec.needs_tile_kernel() &&
         kernel.knobs.text("weights") == traits_of(family).name &&
         (kernel.knobs.text("layout") == "packed") == (spec.layout == Layout::kPacked);
}

}  // namespace

Tactics gemv_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  // Larger M would need another kernel, and with it another order of summation.
  if (spec.batch_invariant) return tactics;

  for (const Kernel& kernel : target.catalog.of_family("gemv")) {
    if (!gemv_kernel_takes(kernel, spec)) continue;
    for (const KernelVariant& variant : kernel.variants) {
      tactics.push_back(std::make_unique<GemvTactic>(spec, target.device, kernel, variant));
    }
  }
  return tactics;
}

}  // namespace gs
