#include "runtime/ops/quantize/problem.h"

#include <array>

#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/field_checks.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/gemm/problem.h"

namespace gs {
namespace {

constexpr std::array<FieldHelp, 5> kQuantizeFieldHelp = {{
    {"k", "the length of a row"},
    {"input", "bf16 (default), fp16 or fp32"},
    {"output", "fp8, fp8_row (default), fp8_block or nvfp4"},
    {"scale_layout", "of nvfp4 output: linear (default), 8x4 or 128x4"},
    {"dynamic", "compute the tensor's scale of fp8 or nvfp4 output", true},
}};

void check_quantize_formats(const QuantizeSpec& spec) {
  if (spec.input > Format::kFp32) {
    fail(ErrorKind::kUnsupported, "{} input cannot be quantised again; the supported inputs are bf16, fp16 and fp32",
         word_of(spec.input));
  }
  if (!is_fp8(spec.output) && spec.output != Format::kNvfp4) {
    fail(ErrorKind::kUnsupported, "quantising to {} is not supported; the nearest supported output is {}",
         word_of(spec.output), is_four_bit(spec.output) ? "nvfp4" : "fp8_row");
  }
  if (spec.output == Format::kNvfp4 && spec.k % kQuantizeRun != 0) {
    fail(ErrorKind::kUnsupported,
         "\"k\" is {}, but nvfp4 needs a multiple of 16; the nearest supported is {}, padded with zeros", spec.k,
         round_up(spec.k, kQuantizeRun).value());
  }
}

int64_t quantize_scale_stride(const QuantizeSpec& spec, const gemmsmith_quantize_args& args) {
  const bool is_nvfp4 = spec.output == Format::kNvfp4;
  const bool has_rows = is_nvfp4 ? spec.scale_layout == ScaleLayout::kLinear : spec.output == Format::kFp8Block;
  check_unused("scale_stride", args.scale_stride != 0 && !has_rows, "these scales have no row stride");
  const int64_t rows = is_nvfp4 ? args.m : ceil_div(spec.k, 128);
  const int64_t columns = is_nvfp4 ? spec.k / kQuantizeRun : args.m;
  return resolve_strides({"scale_stride", "batch", {args.scale_stride, 0}, 1, rows, columns, is_nvfp4 ? 8 : 32}).row;
}

}  // namespace

QuantizeProblem::QuantizeProblem(const Fields& fields)
    : spec_{.k = size_field(fields, "k", 1),
            .input = word_field(fields, "input", Format::kBf16),
            .output = word_field(fields, "output", Format::kFp8Row),
            .scale_layout = word_field(fields, "scale_layout", ScaleLayout::kLinear),
            .dynamic = fields.flag_or("dynamic", false)} {
  check_addressable("a row", 1, 1, spec_.k);
  check_quantize_formats(spec_);
  refuse_idle_field(spec_.scale_layout != ScaleLayout::kLinear, spec_.output == Format::kNvfp4, "scale_layout",
                    "nvfp4 output");
  refuse_idle_field(spec_.dynamic, spec_.has_tensor_scale(), "dynamic",
                    "fp8 and nvfp4 output, as the others' scales are always computed");
}

Fields QuantizeProblem::fields() const {
  Fields fields = {
      {"op", "quantize"}, {"k", spec_.k}, {"input", word_of(spec_.input)}, {"output", word_of(spec_.output)}};
  if (spec_.output == Format::kNvfp4) fields.set("scale_layout", word_of(spec_.scale_layout));
  if (spec_.has_tensor_scale()) fields.set("dynamic", spec_.dynamic);
  return fields;
}

void QuantizeProblem::check_m(int64_t m) const {
  if (m < 0) bad_input("\"m\" is {}, but must not be negative", m);
  check_addressable("the activations", 1, m, spec_.k);
}

Work QuantizeProblem::work(int64_t m) const {
  const double values = static_cast<double>(m) * static_cast<double>(spec_.k);
  const double read_bytes = values * bytes_per_value(spec_.input);
  return {.bytes = read_bytes + values * bytes_per_value(spec_.output), .cold_bytes = read_bytes};
}

Operation quantize_operation() {
  return {"quantize", kQuantizeFieldHelp,
          [](const Fields& fields) -> std::unique_ptr<Problem> { return std::make_unique<QuantizeProblem>(fields); }};
}

QuantizeOperands quantize_operands(const QuantizeSpec& spec, const gemmsmith_quantize_args& args) {
  check_pointer("x", args.x, bits_of(spec.input) / 8);
  check_pointer("out", args.out, 1);
  if (spec.output != Format::kFp8) check_pointer("scales", args.scales, is_fp8(spec.output) ? sizeof(float) : 1);
  check_unused("scales", args.scales != nullptr && spec.output == Format::kFp8, "fp8's one scale is \"tensor_scale\"");
  check_unused("tensor_scale", args.tensor_scale != nullptr && !spec.has_tensor_scale(), "only fp8 and nvfp4 have one");
  (spec.dynamic ? check_pointer : check_optional_pointer)("tensor_scale", args.tensor_scale, sizeof(float));
  const auto row_stride = [&](const char* name, int64_t given, Format format) {
    return resolve_strides({name, "batch", {given, 0}, 1, args.m, spec.k, bits_of(format)}).row;
  };
  const int64_t x_stride = row_stride("x_stride", args.x_stride, spec.input);
  const int64_t out_stride = row_stride("out_stride", args.out_stride, spec.output);
  check_apart("out", ByteRows::of(args.out, args.m, spec.k, out_stride, bits_of(spec.output)), "x",
              ByteRows::of(args.x, args.m, spec.k, x_stride, bits_of(spec.input)));
  return {.batch = 1,
          .m = args.m,
          .k = spec.k,
          .x = args.x,
          .x_stride = x_stride,
          .out = args.out,
          .out_stride = out_stride,
          .out_batch_stride = 0,
          .scales = args.scales,
          .scale_stride = quantize_scale_stride(spec, args),
          .tensor_scale = args.tensor_scale,
          .input = spec.input,
          .output = spec.output,
          .scale_layout = spec.scale_layout};
}

}  // namespace gs
