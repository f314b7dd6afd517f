#include "runtime/ops/gemm/converted.h"

#include <algorithm>
#include <utility>

#include "kernels/primitives/grid_stride.h"
#include "runtime/base/error.h"
#include "runtime/ops/quantize/tactic.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

struct Conversions {
  bool widens = false;
  bool quantizes = false;
  const Kernel* widen = nullptr;
  const Kernel* quantize = nullptr;  // null on the host
};

Tactic::Identity converted_identity(const Tactic& product, const Conversions& conversions) {
  Tactic::Identity identity = {
      product.name() + (conversions.widens ? "_widened" : "") + (conversions.quantizes ? "_quantized" : ""),
      product.backend(),
      product.tier(),
      {product.kernels().begin(), product.kernels().end()}};
  for (const Kernel* kernel : {conversions.widen, conversions.quantize}) {
    if (kernel != nullptr) identity.kernels.push_back(kernel);
  }
  return identity;
}

// The workspace holds the widened activations, then the FP32 output, then the product's own part.
class ConvertedTactic final : public Tactic {
 public:
  ConvertedTactic(std::unique_ptr<Tactic> product, const Conversions& conversions, const GemmSpec& spec,
                  const DeviceDescription& device)
      : Tactic(converted_identity(*product, conversions)),
        product_(std::move(product)),
        conversions_(conversions),
        spec_(spec),
        device_(device) {}

  Verdict plan(const Call& call, Plan& plan) const override {
    plan.reserve(staged_bytes(call.m));
    if (staged_bytes(call.m) > call.workspace_bytes) return Verdict::accept();  // for the gate to refuse

    GemmOperands operands;
    Plan inner;
    if (const Verdict verdict = product_->plan(product_call(call, operands), inner); !verdict) return verdict;
    plan.reserve(inner.workspace_bytes());
    if (conversions_.widens) plan.add(widen_launch(call.m));
    for (const Launch& launch : inner.launches()) plan.add(launch);
    if (conversions_.quantizes && !device_.is_host()) {
      plan.add(quantize_launch(conversions_.quantize, output_shape(call.m), device_));
    }
    return Verdict::accept();
  }

  double estimate_us(int64_t m) const override {
    constexpr double kLaunchUs = 1.5;
    const double bytes = 1.3 * static_cast<double>(staged_bytes(m).value());
    return product_->estimate_us(m) + (conversions_.widens && conversions_.quantizes ? 2 : 1) * kLaunchUs +
           bytes / device_.usable_bytes_per_us;
  }

  void execute(const Call& call, const ApprovedPlan& approved, Device& device) const override {
    const auto& given = *static_cast<const GemmOperands*>(call.operands);
    GemmOperands operands;
    const Call inner = product_call(call, operands);
    // Only the gate can make the product's own approved plan. Planning is pure, so it is a part of `approved`.
    ApprovedPlan inner_approved;
    if (const Verdict verdict = admit(*product_, inner, device_, inner_approved); !verdict) {
      fail(ErrorKind::kInternal, "{} was approved, but not its product: {}", name(), verdict.reason());
    }
    if (conversions_.widens) {
      device.launch(approved.launches().front(), WidenArgs{given.x, spec_.batch, call.m, spec_.k, call.workspace},
                    call.queue);
    }
    product_->execute(inner, inner_approved, device);
    if (!conversions_.quantizes) return;
    QuantizeOperands output = output_shape(call.m);
    output.x = operands.epilogue.out;
    output.out = given.epilogue.out;
    output.out_stride = given.epilogue.out_stride;
    output.out_batch_stride = given.epilogue.out_batch_stride;
    output.scales = given.out_scales;
    if (device_.is_host()) return quantize_on_host(device, output, false);
    device.launch(approved.launches().back(), QuantizeArgs{output, nullptr, 0, 0}, call.queue);
  }

 private:
  int64_t fp32_stride() const { return round_up(spec_.out_width(), 4).value(); }

  Size array_bytes(bool exists, int64_t m, Size row_bytes) const {
    return exists ? round_up(row_bytes * m * spec_.batch, Plan::kWorkspaceAlignment) : 0;
  }
  Size widened_bytes(int64_t m) const { return array_bytes(conversions_.widens, m, Size(spec_.k) * sizeof(uint16_t)); }
  Size staged_bytes(int64_t m) const {
    return widened_bytes(m) + array_bytes(conversions_.quantizes, m, Size(fp32_stride()) * sizeof(float));
  }

  // `operands` receives what the result points to.
  Call product_call(const Call& call, GemmOperands& operands) const {
    const int64_t staged = staged_bytes(call.m).value();
    Call inner = call;
    inner.workspace_bytes = std::min(call.workspace_bytes, device_.limits.workspace_bytes) - staged;
    if (call.operands == nullptr) return inner;
    inner.workspace += staged;
    inner.operands = &operands;
    operands = *static_cast<const GemmOperands*>(call.operands);
    if (conversions_.widens) {
      operands.x = {};
      operands.x.data = call.workspace;
      operands.x.row_stride = spec_.k;
      operands.x.batch_stride = call.m * spec_.k;
      operands.x.format = Format::kBf16;
      operands.x.layout = Layout::kPlain;
    }
    if (conversions_.quantizes) {
      operands.epilogue.out = call.workspace + widened_bytes(call.m).value();
      operands.epilogue.out_stride = fp32_stride();
      operands.epilogue.out_batch_stride = call.m * fp32_stride();
      operands.epilogue.out_format = Format::kFp32;
    }
    return inner;
  }

  Launch widen_launch(int64_t m) const {
    const int threads = threads_within_limits(kJobThreads / 2, 32, device_.limits);
    const Size blocks = ceil_div(Size(spec_.k / kQuantizeRun) * m * spec_.batch, threads);
    return {.kernel = conversions_.widen, .grid = {capped_grid(blocks, threads, device_.limits)}, .block = {threads}};
  }

  QuantizeOperands output_shape(int64_t m) const {
    QuantizeOperands shape = {};
    shape.batch = spec_.batch;
    shape.m = m;
    shape.k = spec_.out_width();
    shape.x_stride = fp32_stride();
    shape.scale_stride = shape.runs();
    shape.input = Format::kFp32;
    shape.output = Format::kNvfp4;
    shape.scale_layout = spec_.out_scale_layout;
    return shape;
  }

  std::unique_ptr<Tactic> product_;
  Conversions conversions_;
  GemmSpec spec_;
  const DeviceDescription& device_;
};

Tactics converted_tactics(TacticKind kind, bool widens, const GemmSpec& spec, const Target& target) {
  Conversions conversions = {.widens = widens, .quantizes = spec.output == Format::kNvfp4};
  GemmSpec direct = spec;
  if (conversions.widens) {
    conversions.widen = target.catalog.find("widen");
    direct.activations = Format::kBf16;
    direct.x_scale_layout = ScaleLayout::kLinear;
  }
  if (conversions.quantizes) {
    conversions.quantize = target.catalog.find("quantize");
    direct.output = Format::kFp32;
    direct.out_scale_layout = ScaleLayout::kLinear;
  }
  Tactics tactics = kind(direct, target);
  for (auto& tactic : tactics) {
    tactic = std::make_unique<ConvertedTactic>(std::move(tactic), conversions, spec, target.device);
  }
  return tactics;
}

}  // namespace

Tactics with_any_output(TacticKind kind, const GemmSpec& spec, const Target& target) {
  return spec.output == Format::kNvfp4 ? converted_tactics(kind, false, spec, target) : kind(spec, target);
}

Tactics with_widened_activations(TacticKind kind, const GemmSpec& spec, const Target& target) {
  if (!is_four_bit(spec.weights) || is_16_bit(spec.activations)) return {};
  return converted_tactics(kind, true, spec, target);
}

}  // namespace gs
