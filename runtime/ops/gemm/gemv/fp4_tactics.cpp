#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/args/fp4_gemv.h"
#include "kernels/formats/scale_layout.h"
#include "runtime/ops/gemm/gemv/alignment.h"
#include "runtime/ops/gemm/gemv/tactics.h"

namespace gs {
namespace {

// The kernel counts in 32 bits: rows and items with room to pass the last, and the bytes of up to 128 rows.
constexpr int64_t kFp4GemvLargest = int64_t{1} << 30;
constexpr int64_t kFp4GemvLargestStride = int64_t{1} << 24;

GemvUnits fp4_units(const GemmSpec& spec, int rows) {
  // The 128x4 layout keeps the scales of four rows, 32 apart, together. In a last, partial tile of 128 rows, such units
  // are partly empty.
  const bool spreads =
      rows == 4 && spec.weight_scale_layout == ScaleLayout::k128x4 && (spec.n % 128 == 0 || spec.n > 1024);
  return {RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order), spreads ? 5 : 0};
}

// Strides within a batch are narrowed; check_operands has seen that they fit.
Fp4Matrix fp4_matrix_of(const Matrix& matrix) {
  const auto offset = [&](int64_t row, int64_t column) {
    return static_cast<uint32_t>(scale_offset(matrix.scale_layout, row, column, matrix.scale_stride));
  };
  const bool is_linear = matrix.scale_layout == ScaleLayout::kLinear;
  const uint32_t tile_rows_log2 = is_linear ? 0 : (matrix.scale_layout == ScaleLayout::k8x4 ? 3 : 7);
  return {.codes = static_cast<const uint8_t*>(matrix.data),
          .scales = static_cast<const uint8_t*>(matrix.scales),
          .code_batch = static_cast<uint64_t>(matrix.batch_stride / 2),
          .scale_batch = static_cast<uint64_t>(matrix.scale_batch_stride),
          .code_row = static_cast<uint32_t>(matrix.row_stride / 2),
          .scale_tile = offset(1 << tile_rows_log2, 0),
          .scale_row = offset(1, 0),
          .scale_quad = offset(0, 4),
          .tile_rows_log2 = tile_rows_log2};
}

bool scales_are_paired(const Matrix& matrix) {
  const int64_t row_stride = matrix.scale_layout == ScaleLayout::kLinear ? matrix.scale_stride : 0;
  return reinterpret_cast<uintptr_t>(matrix.scales) % 2 == 0 && (row_stride | matrix.scale_batch_stride) % 2 == 0;
}

class Fp4GemvTactic final : public Tactic {
 public:
  Fp4GemvTactic(const GemmSpec& spec, const DeviceDescription& device, const Kernel& kernel,
                const KernelVariant& variant)
      : Tactic({.name = variant.name, .kernels = {&kernel}}),
        spec_(spec),
        device_(device),
        load_bytes_(static_cast<int>(kernel.knobs.integer("loadBytes"))),
        units_(fp4_units(spec, rows())),
        team_(static_cast<int>(variant.launch_knobs.integer("threadsPerRow"))),
        items_per_token_(ceil_div(units_.count(rows()), worker_threads() / team_)) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    if (call.m > kGemvMaxTokens) return Verdict::refuse("M is {}, but a GEMV takes at most {}", call.m, kGemvMaxTokens);
    if (spec_.k % step() != 0) return Verdict::refuse("K is {}, but this GEMV needs a multiple of {}", spec_.k, step());
    if (spec_.k > kFp4GemvLargestStride)
      return Verdict::refuse("K is {}, but this GEMV takes at most {}", spec_.k, kFp4GemvLargestStride);
    if (const Size most = std::max(Size(spec_.n), items(call.m)); most > kFp4GemvLargest) {
      return Verdict::refuse("N or the items of work reach {}, but this GEMV counts to {}", most.value(),
                             kFp4GemvLargest);
    }
    if (call.operands != nullptr) {
      if (const Verdict verdict = check_operands(operands_of(call)); !verdict) return verdict;
    }
    steps.launch(
        {.kernel = kernels()[0], .grid = {blocks(call.m)}, .block = {kGemvThreads}}, [&] { return time_us(call.m); },
        [&] { return arguments(call); });
    return Verdict::accept();
  }

 private:
  // The slowest of memory, instruction issue and a thread's chain of waits, and a little of the other two.
  double time_us(int64_t m) const {
    const KernelCosts& costs = device_.costs;
    constexpr double kItemCost = 130;
    constexpr double kEpilogueCost = 150;

    const auto all_items = static_cast<double>(items(m).value());
    const double workers = static_cast<double>(blocks(m)) * kGemvThreads / worker_threads();
    const double instructions =
        rounds() * (load_bytes_ == 16 ? 360 : 400) + kItemCost + kEpilogueCost * rows() / std::min(team_, 32);
    // Short runs of a row waste some of what the memory fetches.
    const double efficiency = 0.95 * (1 - std::pow(32.0 / (team_ * load_bytes_), 2));

    const double memory_us = 4.5 / 8 * spec_.n * spec_.k * spec_.batch / (efficiency * device_.usable_bytes_per_us);
    const double issue_us =
        std::ceil(all_items / device_.sm_count) * worker_threads() * instructions / costs.sm_instructions_per_us;
    const double wait_us = std::ceil(all_items / workers) * rounds() * costs.fp4_gemv_wait_us;
    const double slowest_us = std::max({memory_us, issue_us, wait_us});
    return costs.gemv_launch_us + slowest_us + 0.15 * (memory_us + issue_us + wait_us - slowest_us);
  }

  Fp4GemvArgs arguments(const Call& call) const {
    const GemmOperands& operands = operands_of(call);
    const Fp4Matrix weights = fp4_matrix_of(operands.weights);
    const uint32_t spread = 1U << units_.spread_log2;
    return {.weights = weights,
            .x = fp4_matrix_of(operands.x),
            .epilogue = operands.epilogue,
            .units = units_,
            .tokens = Divisor::of(call.m),
            .items_per_token = Divisor::of(items_per_token_),
            .items = static_cast<int32_t>(items(call.m).value()),
            .team_log2 = std::countr_zero(static_cast<unsigned>(team_)),
            .steps = static_cast<int32_t>(spec_.k / step()),
            .rounds = static_cast<int32_t>(rounds()),
            .between_codes = spread * weights.code_row,
            .between_scales = spread == 1 ? weights.scale_row : 4};
  }

  static const GemmOperands& operands_of(const Call& call) { return *call.operands_as<GemmOperands>(); }

  int rows() const { return fp4_gemv_rows(load_bytes_); }
  int step() const { return 2 * load_bytes_; }
  int worker_threads() const { return std::max(team_, 32); }
  int64_t rounds() const { return std::max<int64_t>(1, ceil_div(spec_.k / step(), team_)); }
  Size items(int64_t m) const { return Size(items_per_token_) * spec_.batch * m; }

  int64_t blocks(int64_t m) const {
    const Size resident = Size(device_.sm_count) * kFp4GemvBlocksPerSm;
    return capped_grid(std::min(items(m), resident), kGemvThreads, device_.limits);
  }

  Verdict check_operands(const GemmOperands& operands) const {
    if (const Verdict aligned = check_gemv_alignment(operands, load_bytes_, load_bytes_); !aligned) return aligned;
    if (load_bytes_ == 16 && !(scales_are_paired(operands.x) && scales_are_paired(operands.weights))) {
      return Verdict::refuse("this GEMV needs every row of block scales aligned to 2 bytes");
    }
    for (const Matrix* matrix : {&operands.x, &operands.weights}) {
      if (const int64_t stride = std::max(matrix->row_stride, matrix->scale_stride); stride > kFp4GemvLargestStride) {
        return Verdict::refuse("a row stride is {}, but this GEMV takes at most {}", stride, kFp4GemvLargestStride);
      }
    }
    return Verdict::accept();
  }

  GemmSpec spec_;
  const DeviceDescription& device_;
  int load_bytes_;
  GemvUnits units_;
  int team_;  // threads
  int64_t items_per_token_;
};

}  // namespace

Tactics fp4_gemv_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  const bool takes_formats =
      spec.weights == Format::kNvfp4 && spec.activations == Format::kNvfp4 && spec.layout == Layout::kPlain;
  if (!takes_formats || spec.batch_invariant || is_gated(spec.nonlinearity)) return tactics;
  for (const Kernel& kernel : target.catalog.of_family("fp4_gemv")) {
    for (const KernelVariant& variant : kernel.variants) {
      tactics.push_back(std::make_unique<Fp4GemvTactic>(spec, target.device, kernel, variant));
    }
  }
  return tactics;
}

}  // namespace gs
