#include "runtime/ops/gemm/fixture.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/ops/gemm/pack/packing.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/verify/checked_output.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

using verify::Array;

// The row stride that gemmsmith_gemm_args wants for these scales: 0 where they have none.
int64_t scale_stride_argument(const verify::Operand& operand, Format format) {
  if (!has_block_scales(format) || operand.scales.layout != ScaleLayout::kLinear) return 0;
  return std::max(operand.scales.row_stride, operand.scales.column_stride);
}

class GemmFixture final : public Fixture {
 public:
  GemmFixture(const GemmSpec& spec, Device& device, const FixtureRequest& request)
      : spec_(spec),
        request_(request),
        verifier_(device, request),
        output_(verifier_,
                {.number = verify::number_of(spec.output),
                 .batch = spec.batch,
                 .rows = request.m,
                 .columns = spec.out_width(),
                 .pad_rows = is_exact(),
                 .pad_parts = is_exact()},
                spec.out_scale_layout),
        product_{.batch = spec.batch,
                 .m = request.m,
                 .n = spec.n,
                 .k = spec.k,
                 .activation = {spec.nonlinearity, spec.gate_alpha, spec.gate_beta, spec.limit},
                 .gate_order = spec.gate_order,
                 .sum_tolerance = is_exact() ? 0 : verify::sum_tolerance(spec.k, spec.weights, spec.activations)} {
    if (has_fp8_blocks()) output_.add_fp8_block_scales(has_every_option());
    make_factors(make_matrices());
    make_bias();
    make_calls();
    if (request.kind != FixtureKind::kTiming) {
      product_.expected = output_.expected();
      verifier_.compute(product_);
    }
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }
  void poison(Stream stream) override { output_.poison(stream); }
  std::optional<std::string> find_mismatch(Stream stream) override { return output_.find_mismatch(stream); }
  uint64_t output_digest() const override { return output_.digest(); }

 private:
  bool is_exact() const { return request_.kind == FixtureKind::kExact; }
  bool has_fp8_blocks() const { return spec_.output == Format::kFp8Block; }
  bool has_every_option() const { return is_exact() && !request_.plain_call; }

  verify::OperandData make_matrix(verify::OperandRequest matrix) {
    matrix.kind = request_.kind;
    matrix.batch = spec_.batch;
    matrix.k = spec_.k;
    matrix.pad_values = is_exact();
    matrix.pad_scales = has_every_option();
    verify::OperandData data = verify::make_operand(verifier_, matrix);
    if (matrix.format == Format::kFp8) data.operand.scales.batch_stride = 0;
    return data;
  }

  // Returns the global scale that NVFP4 leaves to alpha.
  double make_matrices() {
    const auto x = make_matrix({.format = spec_.activations, .rows = request_.m, .scale_layout = spec_.x_scale_layout});
    const auto weights = make_matrix({.format = spec_.weights,
                                      .is_weights = true,
                                      .rows = spec_.n,
                                      .magnitude = telling_magnitude(spec_) / std::sqrt(std::max<double>(spec_.k, 1)),
                                      .scale_layout = spec_.weight_scale_layout,
                                      .group_size = spec_.group_size,
                                      .zero_points = spec_.zero_points,
                                      .scale_format = spec_.scale_format});
    product_.x = x.operand;
    if (spec_.act_order)
      product_.x.column_map = verify::make_column_orders(verifier_, spec_.batch, spec_.k, request_.seed);
    product_.weights = weights.operand;
    return x.global_scale * weights.global_scale;
  }

  Array make_scalar(double typical) {
    return {.data = verify::make_factors(verifier_, request_.kind, 1, 1, typical).data};
  }

  void make_factors(double global_scale) {
    if (is_exact() || global_scale != 1) product_.alpha = make_scalar(global_scale);
    if (!is_unscaled(spec_.output) && !has_fp8_blocks()) product_.out_scale = make_scalar(8);
    if (!has_every_option()) return;
    if (is_unscaled(spec_.output)) product_.out_scale = make_scalar(1);
    if (!has_epilogue_scales(spec_.weights)) {
      product_.channel_scales = verify::make_factors(verifier_, request_.kind, spec_.batch, spec_.n, 1);
    }
    if (!has_epilogue_scales(spec_.activations)) {
      product_.token_scales = verify::make_factors(verifier_, request_.kind, spec_.batch, request_.m, 1);
      product_.token_scales.row_stride = 1;
      product_.token_scales.column_stride = 0;
    }
    product_.channel_scales.row_stride = 0;
  }

  void make_bias() {
    if (spec_.bias == Bias::kNone) return;
    product_.bias = verify::make_terms(verifier_, request_.kind,
                                       {.number = verify::number_of(spec_.bias_format),
                                        .batch = spec_.batch,
                                        .rows = spec_.bias == Bias::kChannel ? 1 : request_.m,
                                        .columns = spec_.bias == Bias::kToken ? 1 : spec_.n,
                                        .pad_rows = is_exact() && spec_.bias == Bias::kElement},
                                       telling_magnitude(spec_) / 2);
    if (spec_.bias == Bias::kChannel) product_.bias.row_stride = 0;
    if (spec_.bias == Bias::kToken) product_.bias.column_stride = 0;
    if (has_every_option() || spec_.bias == Bias::kElement) product_.beta = make_scalar(1);
  }

  void make_calls() {
    gemmsmith_gemm_args args = gemm_arguments_of(product_, spec_);
    args.m = request_.m;
    args.out = output_.array().data;
    args.out_stride = output_.array().row_stride;
    args.out_batch_stride = output_.array().batch_stride;
    args.out_scales = output_.scales().data;
    args.out_scale_stride = has_fp8_blocks() ? output_.scales().row_stride : 0;
    const verify::Operand& weights = product_.weights;
    if (spec_.layout == Layout::kPacked) {
      const std::byte* packed = pack_test_weights(verifier_, spec_, weights, request_.kind);
      for (const std::byte* copy : verifier_.copies(packed, packed_bytes(spec_), request_.copies)) {
        args.weights = copy;
        operands_.push_back(gemm_operands(spec_, args));
      }
      return;
    }
    // FP8's few scales stay warm in an engine too.
    const auto copies_of = [&](const Array& array, bool is_cold) {
      return verifier_.copies(array.data, is_cold ? verify::bytes_of(array) : 0, request_.copies);
    };
    const auto values = copies_of(weights.values, true);
    const auto scales = copies_of(weights.scales, has_groups(spec_.weights) || has_scale_layouts(spec_.weights));
    const auto zeros = copies_of(weights.zeros, true);
    for (size_t copy = 0; copy < values.size(); ++copy) {
      args.weights = values[copy];
      args.weight_scales = scales[copy];
      args.weight_zeros = reinterpret_cast<const uint8_t*>(zeros[copy]);
      operands_.push_back(gemm_operands(spec_, args));
    }
  }

  GemmSpec spec_;
  FixtureRequest request_;
  verify::Verifier verifier_;
  verify::CheckedOutput output_;
  verify::Product product_;
  std::vector<GemmOperands> operands_;
};

}  // namespace

double telling_magnitude(const GemmSpec& spec) {
  return std::isfinite(spec.limit) ? std::clamp<double>(spec.limit, 0.1, 16) : 2;
}

gemmsmith_gemm_args gemm_arguments_of(const verify::Product& product, const GemmSpec& spec) {
  const auto floats = [](const Array& array) { return static_cast<const float*>(array.data); };
  gemmsmith_gemm_args args = {};
  args.x = product.x.values.data;
  args.x_stride = product.x.values.row_stride;
  args.x_batch_stride = product.x.values.batch_stride;
  args.x_scales = product.x.scales.data;
  args.x_scale_stride = scale_stride_argument(product.x, spec.activations);
  args.bias = product.bias.data;
  args.bias_stride = spec.bias == Bias::kElement ? product.bias.row_stride : 0;
  args.alpha = floats(product.alpha);
  args.beta = floats(product.beta);
  args.channel_scales = floats(product.channel_scales);
  args.token_scales = floats(product.token_scales);
  args.out_scale = floats(product.out_scale);
  args.input_order = product.x.column_map;
  if (spec.layout == Layout::kPacked) return args;
  args.weight_stride = product.weights.values.row_stride;
  args.weight_batch_stride = product.weights.values.batch_stride;
  args.weight_scale_stride = scale_stride_argument(product.weights, spec.weights);
  return args;
}

const std::byte* pack_test_weights(verify::Verifier& verifier, const GemmSpec& spec, const verify::Operand& weights,
                                   FixtureKind kind) {
  gemmsmith_pack_args args = {};
  args.codes = weights.values.data;
  args.scales = weights.scales.data;
  args.zeros = weights.zeros.data;
  args.code_stride = weights.values.row_stride;
  args.code_batch_stride = weights.values.batch_stride;
  args.scale_stride = scale_stride_argument(weights, spec.weights);
  args.status = reinterpret_cast<uint32_t*>(verifier.take(sizeof(uint32_t)));  // unread: the comparison would tell
  std::byte* packed = verifier.take(packed_bytes(spec));
  pack_weights(verifier.device(), verifier.unlimited(), spec, args, packed, verifier.stream(),
               kind == FixtureKind::kExact ? Exceptions::kAlsoInvented : Exceptions::kOnlyReal);
  return packed;
}

std::unique_ptr<Fixture> make_gemm_fixture(const GemmSpec& spec, Device& device, const FixtureRequest& request) {
  return std::make_unique<GemmFixture>(spec, device, request);
}

}  // namespace gs
