#include "runtime/ops/gemm/wrappers/converted.h"

#include <algorithm>
#include <utility>

#include "kernels/primitives/grid_stride.h"
#include "runtime/base/error.h"
#include "runtime/ops/gemm/wrappers/wrapper_tactic.h"
#include "runtime/ops/quantize/step.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

struct Conversions {
  bool widens = false;
  bool quantizes = false;
  const Kernel* widen = nullptr;
  const Kernel* quantize = nullptr;  // null on the host

  std::string suffix() const { return std::string(widens ? "_widened" : "") + (quantizes ? "_quantized" : ""); }
};

// What a product stores for the quantising step.
Format staging_format(Format output) { return output == Format::kFp8Block ? Format::kBf16 : Format::kFp32; }

class ConvertedTactic final : public WrapperTactic {
 public:
  ConvertedTactic(std::unique_ptr<Tactic> product, const Conversions& conversions, const GemmSpec& spec,
                  const DeviceDescription& device)
      : WrapperTactic(std::move(product), conversions.suffix(), {conversions.widen, conversions.quantize}),
        conversions_(conversions),
        spec_(spec),
        device_(device) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const auto* given = call.operands_as<GemmOperands>();
    GemmOperands operands = given != nullptr ? *given : GemmOperands{};
    Call product_call = call;
    if (given != nullptr) product_call.operands = &operands;

    if (conversions_.widens) {
      const Size bytes = Size(widened_stride()) * call.m * spec_.batch * sizeof(uint16_t);
      void* widened = workspace_at<void>(call.workspace, steps.reserve(bytes));
      steps.launch(
          widen_launch(call.m), [&] { return conversion_us(bytes); },
          [&] {
            return WidenArgs{given->x, spec_.batch, call.m, spec_.k, widened};
          });
      operands.x = widened_matrix(widened, call.m);
    }
    if (!conversions_.quantizes) return inner().list_steps(product_call, steps);

    QuantizeOperands output = output_shape(call.m);
    const Size bytes = Size(output.x_stride) * call.m * spec_.batch * (bits_of(output.input) / 8);
    Epilogue& epilogue = operands.epilogue;
    output.out = std::exchange(epilogue.out, workspace_at<void>(call.workspace, steps.reserve(bytes)));
    output.out_stride = std::exchange(epilogue.out_stride, output.x_stride);
    output.out_batch_stride = std::exchange(epilogue.out_batch_stride, call.m * output.x_stride);
    output.x = epilogue.out;
    output.scales = operands.out_scales;
    if (spec_.output == Format::kFp8Block) output.scale_stride = operands.out_scale_stride;
    epilogue.out_format = output.input;
    if (const Verdict verdict = inner().list_steps(product_call, steps); !verdict) return verdict;
    steps.launch_or_compute(
        device_, quantize_launch(conversions_.quantize, output, device_), [&] { return conversion_us(bytes); },
        [&] {
          return QuantizeArgs{output, nullptr, 0, 0};
        });
    return Verdict::accept();
  }

 private:
  double conversion_us(Size staged_bytes) const {
    constexpr double kLaunchUs = 1.5;
    return kLaunchUs + 1.3 * static_cast<double>(staged_bytes.value()) / device_.usable_bytes_per_us;
  }

  int64_t widened_stride() const { return round_up(spec_.k, kQuantizeRun).value(); }

  Matrix widened_matrix(const void* data, int64_t m) const {
    Matrix x = {};
    x.data = data;
    x.row_stride = widened_stride();
    x.batch_stride = m * x.row_stride;
    x.format = Format::kBf16;
    x.layout = Layout::kPlain;
    return x;
  }

  Launch widen_launch(int64_t m) const {
    const int threads = threads_within_limits(kJobThreads / 2, 32, device_.limits);
    const Size blocks = ceil_div(Size(widened_stride() / kQuantizeRun) * m * spec_.batch, threads);
    return {.kernel = conversions_.widen, .grid = {capped_grid(blocks, threads, device_.limits)}, .block = {threads}};
  }

  QuantizeOperands output_shape(int64_t m) const {
    QuantizeOperands shape = {};
    shape.batch = spec_.batch;
    shape.m = m;
    shape.k = spec_.out_width();
    shape.x_stride = round_up(shape.k, 8).value();
    shape.scale_stride = shape.runs();
    shape.input = staging_format(spec_.output);
    shape.output = spec_.output;
    shape.scale_layout = spec_.out_scale_layout;
    return shape;
  }

  Conversions conversions_;
  GemmSpec spec_;
  const DeviceDescription& device_;
};

Tactics converted_tactics(TacticKind kind, bool widens, const GemmSpec& spec, const Target& target) {
  Conversions conversions = {.widens = widens, .quantizes = has_block_scales(spec.output)};
  GemmSpec direct = spec;
  if (conversions.widens) {
    conversions.widen = target.catalog.find("widen");
    direct.activations = Format::kBf16;
    direct.x_scale_layout = ScaleLayout::kLinear;
  }
  if (conversions.quantizes) {
    conversions.quantize = target.catalog.find("quantize");
    direct.output = staging_format(spec.output);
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
  return has_block_scales(spec.output) ? converted_tactics(kind, false, spec, target) : kind(spec, target);
}

Tactics with_widened_activations(TacticKind kind, const GemmSpec& spec, const Target& target) {
  if (!widens_activations(spec.product())) return {};
  return converted_tactics(kind, true, spec, target);
}

}  // namespace gs
