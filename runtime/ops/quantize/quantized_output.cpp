#include "runtime/ops/quantize/quantized_output.h"

#include <algorithm>
#include <utility>

#include "kernels/verify/quantization.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

using Step = verify::Quantization::Step;

void run_reference(verify::Verifier& verifier, const verify::Quantization& job) {
  verifier.run(job, "verify", {{"job", "quantization"}});
}

verify::Array transposed(verify::Array array) {
  std::swap(array.rows, array.columns);
  std::swap(array.row_stride, array.column_stride);
  return array;
}

}  // namespace

// A given scale is small enough for some values to saturate. INT8 has one with exact data, and none otherwise.
QuantizedOutput::QuantizedOutput(verify::Verifier& verifier, const QuantizeSpec& spec, const FixtureRequest& request)
    : verifier_(verifier),
      spec_(spec),
      codes_(verifier,
             {.number = verify::number_of(spec.output),
              .rows = request.m,
              .columns = spec.k,
              .pad_rows = request.kind == FixtureKind::kExact},
             spec.scale_layout) {
  const bool is_exact = request.kind == FixtureKind::kExact;
  const bool is_static = spec.has_tensor_scale() && !spec.dynamic;
  if (is_static || (spec.output == Format::kInt8 && is_exact)) {
    given_scale_ = {
        .data = verify::make_factors(verifier, request.kind, 1, 1, is_exact ? 0x1p-6 : 2 / largest_code()).data};
  }
  if (is_static || is_16_bit(spec.output)) return;
  written_scales_.emplace(
      verifier, verify::ArrayShape{
                    .rows = ceil_div(spec.k, group()), .columns = spec.dynamic ? 1 : request.m, .pad_rows = is_exact});
}

double QuantizedOutput::largest_code() const {
  if (spec_.output == Format::kInt8) return 127;
  return spec_.output == Format::kNvfp4 ? 448 * 6 : 448;
}

gemmsmith_quantize_args QuantizedOutput::arguments() const {
  void* written = written_scales_ ? written_scales_->array().data : nullptr;
  gemmsmith_quantize_args args = {};
  args.m = codes_.array().rows;
  args.out = codes_.array().data;
  args.out_stride = codes_.array().row_stride;
  args.scales = spec_.has_tensor_scale() ? codes_.scales().data : written;
  args.tensor_scale = static_cast<float*>(spec_.dynamic ? written : given_scale_.data);
  args.scale_stride = written_scales_ && has_blocks() ? written_scales_->array().row_stride : 0;
  return args;
}

// By row and group; a tensor's one scale repeats.
verify::Array QuantizedOutput::reference_scales(const verify::Array& values) {
  const verify::Array groups = verifier_.array({.rows = values.rows, .columns = ceil_div(spec_.k, group())});
  run_reference(
      verifier_,
      {.step = Step::kScales, .values = values, .group = group(), .scales = groups, .largest_code = largest_code()});
  if (!spec_.dynamic) return groups;
  const verify::Array one = {.data = verifier_.take(sizeof(float))};
  run_reference(verifier_, {.step = Step::kScales, .values = transposed(groups), .group = values.rows, .scales = one});
  return one;
}

void QuantizedOutput::expect(const verify::Array& values, double tolerance) {
  const bool computes_scales = written_scales_ && given_scale_.data == nullptr;
  verify::Array scales = computes_scales ? reference_scales(values) : given_scale_;
  if (computes_scales) tolerance = std::max(tolerance, verify::kEpilogueRounding);
  run_reference(verifier_, {.step = Step::kQuotients,
                            .values = values,
                            .group = group(),
                            .scales = scales,
                            .tolerance = tolerance,
                            .expected = codes_.expected()});
  if (!written_scales_) return;
  if (!computes_scales) scales.rows = values.rows;
  run_reference(verifier_, {.step = Step::kQuotients,
                            .values = transposed(scales),
                            .tolerance = tolerance,
                            .expected = written_scales_->expected()});
}

void QuantizedOutput::poison(Stream stream) {
  codes_.poison(stream);
  if (written_scales_) written_scales_->poison(stream);
}

std::optional<std::string> QuantizedOutput::find_mismatch(Stream stream) {
  if (const auto fault = written_scales_ ? written_scales_->find_mismatch(stream) : std::nullopt) {
    return "of the FP32 scales, " + *fault;
  }
  return codes_.find_mismatch(stream);
}

uint64_t QuantizedOutput::digest() const { return codes_.digest() + (written_scales_ ? written_scales_->digest() : 0); }

}  // namespace gs
