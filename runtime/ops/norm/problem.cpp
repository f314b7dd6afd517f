#include "runtime/ops/norm/problem.h"

#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/field_table.h"
#include "runtime/ops/common/formats.h"

namespace gs {
namespace {

constexpr int64_t kWidestNorm = int64_t{1} << 30;

void check_norm_width(NormSpec& spec) {
  if (spec.rows.k > kWidestNorm)
    fail(ErrorKind::kUnsupported, "\"k\" is {}, but the nearest supported is {}", spec.rows.k, kWidestNorm);
}

void check_norm_input(NormSpec& spec) {
  if (is_16_bit(spec.rows.input)) return;
  fail(ErrorKind::kUnsupported, "a norm takes no {} input; the nearest supported are bf16 and fp16",
       word_of(spec.rows.input));
}

void check_norm_output(NormSpec& spec) {
  const QuantizeSpec& rows = spec.rows;
  if (rows.output != rows.input && !is_quantized_output(rows.output)) {
    fail(ErrorKind::kUnsupported, "a norm of {0} has no {1} output; the nearest supported are {0}, {2}",
         word_of(rows.input), word_of(rows.output), format_names_where(is_quantized_output));
  }
  check_row_length("k", rows.k, rows.output, "activations");
}

void check_epsilon(NormSpec& spec) {
  if (spec.epsilon <= 0) bad_input("\"epsilon\" is {}, but must be positive", spec.epsilon);
}

#define GS_NORM_ROWS_FIELD(name) GS_FIELD_AT(gemmsmith_norm_problem, name, rows.name)

const FieldTable<NormSpec>& norm_fields() {
  static const FieldTable<NormSpec> table = {
      {.place = GS_NORM_ROWS_FIELD(k),
       .meaning = "the width of a row",
       .is_required = true,
       .least = 1,
       .in_key = InKey::kAlways,
       .check = check_norm_width},
      {.place = GS_NORM_ROWS_FIELD(input),
       .meaning = "of x, the residual and the weight: bf16 (default) or fp16",
       .in_key = InKey::kAlways,
       .check = check_norm_input},
      {.place = GS_NORM_ROWS_FIELD(output),
       .meaning = "as the input (default), or " + format_names_where(is_quantized_output),
       .in_key = InKey::kAlways,
       .set_default = [](NormSpec& spec) { spec.rows.output = spec.rows.input; },
       .check = check_norm_output},
      {.place = GS_NORM_ROWS_FIELD(scale_layout),
       .meaning = "of nvfp4 output: linear (default), 8x4 or 128x4",
       .scope = {[](const NormSpec& spec) { return has_scale_layouts(spec.rows.output); }, "nvfp4 output"}},
      {.place = GS_FIELD(gemmsmith_norm_problem, residual),
       .meaning = "a residual is added first, and the sum is stored"},
      {.place = GS_FIELD(gemmsmith_norm_problem, unit_offset),
       .meaning = "the factor is 1 + weight, as in Gemma",
       .in_key = InKey::kNever},
      {.place = GS_FIELD(gemmsmith_norm_problem, epsilon),
       .meaning = "is added to the mean square (default 1e-6)",
       .in_key = InKey::kNever,
       .check = check_epsilon},
  };
  return table;
}

#undef GS_NORM_ROWS_FIELD

struct NamedRows {
  const char* name;
  const void* data;
  int64_t stride;
};

}  // namespace

Fields fields_of(const gemmsmith_norm_problem& problem) {
  Fields fields;
  norm_fields().read_c(&problem, fields);
  return fields;
}

NormProblem::NormProblem(const Fields& fields) { norm_fields().read(fields, spec_); }

Fields NormProblem::fields() const {
  Fields fields = {{"op", "norm"}};
  norm_fields().write(spec_, fields);
  return fields;
}

Fields NormProblem::key() const {
  Fields key = {{"op", "norm"}};
  norm_fields().write_key(spec_, key);
  return key;
}

void NormProblem::check_m(int64_t m) const {
  if (m < 0) bad_input("\"m\" is {}, but must not be negative", m);
  check_addressable("the activations", 1, m, spec_.rows.k);
}

Work NormProblem::work(int64_t m) const {
  const double values = static_cast<double>(m) * static_cast<double>(spec_.rows.k);
  const double x_bytes = values * bytes_per_value(spec_.rows.input);
  return {.bytes = x_bytes * (spec_.residual ? 3 : 1) + values * bytes_per_value(spec_.rows.output),
          .cold_bytes = x_bytes};
}

Operation norm_operation() {
  return {"norm", norm_fields().help(),
          [](const Fields& fields) -> std::unique_ptr<Problem> { return std::make_unique<NormProblem>(fields); }};
}

NormArgs norm_operands(const NormSpec& spec, const gemmsmith_norm_args& args) {
  check_pointer("weight", args.weight, sizeof(uint16_t));
  const auto residual_stride = [&](const char* name, const void* data, const char* stride_name, int64_t given) {
    check_unused(name, (data != nullptr || given != 0) && !spec.residual, "the norm was prepared without a residual");
    if (spec.residual) check_pointer(name, data, sizeof(uint16_t));
    return resolve_strides({stride_name, "batch", {given, 0}, 1, args.m, spec.rows.k, 16}).row;
  };
  gemmsmith_quantize_args rows = {};
  rows.m = args.m;
  rows.x = args.x;
  rows.out = args.out;
  rows.scales = args.scales;
  rows.tensor_scale = const_cast<float*>(args.tensor_scale);  // only a dynamic scale is written
  rows.x_stride = args.x_stride;
  rows.out_stride = args.out_stride;
  rows.scale_stride = args.scale_stride;
  return {.rows = quantize_operands(spec.rows, rows),
          .residual = args.residual,
          .residual_out = args.residual_out,
          .residual_stride = residual_stride("residual", args.residual, "residual_stride", args.residual_stride),
          .residual_out_stride =
              residual_stride("residual_out", args.residual_out, "residual_out_stride", args.residual_out_stride),
          .weight = args.weight,
          .weight_offset = spec.unit_offset ? 1.0F : 0.0F,
          .epsilon = spec.epsilon};
}

// A thread reads its values before it stores them, so an output may be an input itself.
void check_operands_apart(OverlapCheck& check, const NormArgs& operands) {
  const QuantizeOperands& rows = operands.rows;
  const auto region = [&](const NamedRows& array, Format format) {
    return Region::of(array.data, bits_of(format), rows.k, {rows.m, array.stride});
  };
  const NamedRows out = {"out", rows.out, rows.out_stride};
  const NamedRows sums = {"residual_out", operands.residual_out, operands.residual_out_stride};
  check_scales_apart(check, rows);
  check.output(out.name, region(out, rows.output));
  check.output(sums.name, region(sums, rows.input));
  for (const NamedRows& input :
       {NamedRows{"x", rows.x, rows.x_stride}, NamedRows{"residual", operands.residual, operands.residual_stride}}) {
    const auto is = [&](const NamedRows& output) { return output.data == input.data && output.stride == input.stride; };
    if (!is(sums) && !(is(out) && is_16_bit(rows.output))) check.input(input.name, region(input, rows.input));
  }
  check.input("weight", Region::array(static_cast<const uint16_t*>(operands.weight), rows.k));
  check.input("tensor_scale", Region::array(rows.tensor_scale));
}

}  // namespace gs
