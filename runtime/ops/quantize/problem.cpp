#include "runtime/ops/quantize/problem.h"

#include <array>

#include "kernels/formats/scale_layout.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/field_table.h"
#include "runtime/ops/common/formats.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

void check_quantize_input(QuantizeSpec& spec) {
  if (is_unscaled(spec.input)) return;
  fail(ErrorKind::kUnsupported, "{} input cannot be quantised again; the supported inputs are {}", word_of(spec.input),
       format_names_where(is_unscaled));
}

void check_quantize_output(QuantizeSpec& spec) {
  if (!is_quantized_output(spec.output)) {
    fail(ErrorKind::kUnsupported, "quantising to {} is not supported; the nearest supported output is {}",
         word_of(spec.output), is_four_bit(spec.output) ? "nvfp4" : "fp8_row");
  }
  check_row_length("k", spec.k, spec.output, "activations");
}

const FieldTable<QuantizeSpec>& quantize_fields() {
  static const FieldTable<QuantizeSpec> table = {
      {.place = GS_FIELD(gemmsmith_quantize_problem, k),
       .meaning = "the length of a row",
       .is_required = true,
       .least = 1,
       .in_key = InKey::kAlways,
       .check = [](QuantizeSpec& spec) { check_addressable("a row", 1, 1, spec.k); }},
      {.place = GS_FIELD(gemmsmith_quantize_problem, input),
       .meaning = format_names_where(is_unscaled) + " (default bf16)",
       .in_key = InKey::kAlways,
       .check = check_quantize_input},
      {.place = GS_FIELD(gemmsmith_quantize_problem, output),
       .meaning = format_names_where(is_quantized_output) + " (default fp8_row)",
       .in_key = InKey::kAlways,
       .check = check_quantize_output},
      {.place = GS_FIELD(gemmsmith_quantize_problem, scale_layout),
       .meaning = "of nvfp4 output: linear (default), 8x4 or 128x4",
       .in_key = InKey::kAlways,
       .scope = {[](const QuantizeSpec& spec) { return has_scale_layouts(spec.output); }, "nvfp4 output"}},
      {.place = GS_FIELD(gemmsmith_quantize_problem, dynamic),
       .meaning = "compute the tensor's scale of fp8 or nvfp4 output",
       .in_key = InKey::kAlways,
       .scope = {[](const QuantizeSpec& spec) { return spec.has_tensor_scale(); },
                 "fp8 and nvfp4 output, as the others' scales are always computed"}},
  };
  return table;
}

int64_t quantize_scale_stride(const QuantizeSpec& spec, const gemmsmith_quantize_args& args) {
  const bool has_rows = has_block_scales(spec.output) && spec.scale_layout == ScaleLayout::kLinear;
  check_unused("scale_stride", args.scale_stride != 0 && !has_rows, "these scales have no row stride");
  if (!has_block_scales(spec.output)) return args.m;
  const auto [rows, columns] = activation_scale_shape(spec.output, args.m, spec.k);
  const int bits = 8 * traits_of(spec.output).scale_bytes;
  return resolve_strides({"scale_stride", "batch", {args.scale_stride, 0}, 1, rows, columns, bits}).row;
}

Region scales_of(const QuantizeOperands& operands) {
  const int bits = 8 * traits_of(operands.output).scale_bytes;
  if (!has_block_scales(operands.output)) return Region::of(operands.scales, bits, operands.m, {1, 0});
  const auto [rows, columns] = activation_scale_shape(operands.output, operands.m, operands.k);
  if (operands.scale_layout != ScaleLayout::kLinear)
    return {operands.scales, scale_count(operands.scale_layout, rows, columns)};
  return Region::of(operands.scales, bits, columns, {rows, operands.scale_stride});
}

}  // namespace

bool is_quantized_output(Format format) {
  return (is_fp8(format) && !has_scale_layouts(format)) || format == Format::kInt8 || format == Format::kNvfp4;
}

Fields fields_of(const gemmsmith_quantize_problem& problem) {
  Fields fields;
  quantize_fields().read_c(&problem, fields);
  return fields;
}

QuantizeProblem::QuantizeProblem(const Fields& fields) { quantize_fields().read(fields, spec_); }

Fields QuantizeProblem::fields() const {
  Fields fields = {{"op", "quantize"}};
  quantize_fields().write(spec_, fields);
  return fields;
}

Fields QuantizeProblem::key() const {
  Fields key = {{"op", "quantize"}};
  quantize_fields().write_key(spec_, key);
  return key;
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
  return {"quantize", quantize_fields().help(),
          [](const Fields& fields) -> std::unique_ptr<Problem> { return std::make_unique<QuantizeProblem>(fields); }};
}

QuantizeOperands quantize_operands(const QuantizeSpec& spec, const gemmsmith_quantize_args& args) {
  check_pointer("x", args.x, bits_of(spec.input) / 8);
  check_pointer("out", args.out, is_16_bit(spec.output) ? 2 : 1);
  const bool has_scales = spec.output != Format::kFp8 && !is_unscaled(spec.output);
  if (has_scales) check_pointer("scales", args.scales, traits_of(spec.output).scale_bytes);
  check_unused("scales", args.scales != nullptr && !has_scales,
               spec.output == Format::kFp8 ? "fp8's one scale is \"tensor_scale\"" : "16-bit values have no scales");
  check_unused("tensor_scale", args.tensor_scale != nullptr && !spec.has_tensor_scale() && spec.output != Format::kInt8,
               "only fp8, int8 and nvfp4 have one");
  (spec.dynamic ? check_pointer : check_optional_pointer)("tensor_scale", args.tensor_scale, sizeof(float));
  const auto row_stride = [&](const char* name, int64_t given, Format format) {
    return resolve_strides({name, "batch", {given, 0}, 1, args.m, spec.k, bits_of(format)}).row;
  };
  const int64_t x_stride = row_stride("x_stride", args.x_stride, spec.input);
  const int64_t out_stride = row_stride("out_stride", args.out_stride, spec.output);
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
          .scale_layout = spec.scale_layout,
          .form = CodeForm::kPlain};
}

void check_scales_apart(OverlapCheck& check, const QuantizeOperands& operands) {
  check.output("scales", scales_of(operands));
}

void check_operands_apart(OverlapCheck& check, const QuantizeSpec& spec, const QuantizeOperands& operands) {
  check_scales_apart(check, operands);
  check.output("out", Region::of(operands.out, bits_of(spec.output), spec.k, {operands.m, operands.out_stride}));
  if (spec.dynamic) {
    check.output("tensor_scale", Region::array(operands.tensor_scale));
  } else {
    check.input("tensor_scale", Region::array(operands.tensor_scale));
  }
  check.input("x", Region::of(operands.x, bits_of(spec.input), spec.k, {operands.m, operands.x_stride}));
}

}  // namespace gs
