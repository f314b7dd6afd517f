#include "runtime/ops/gemm/spec/fields.h"

#include <algorithm>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/field_table.h"

namespace gs {
namespace {

using GemmScope = Field<GemmSpec>::Scope;

constexpr int64_t kDefaultGroupSize = 128;

constexpr GemmScope kWeightsWithGroups = {[](const GemmSpec& spec) { return has_groups(spec.weights); },
                                          "int4 and int8 weights"};
constexpr GemmScope kInt4Weights = {[](const GemmSpec& spec) { return spec.weights == Format::kInt4; }, "int4 weights"};
constexpr GemmScope kSortableWeights = {
    [](const GemmSpec& spec) { return has_groups(spec.weights) && is_16_bit(spec.activations); },
    "weights with groups and 16-bit activations"};
constexpr GemmScope kGatedProducts = {[](const GemmSpec& spec) { return is_gated(spec.nonlinearity); },
                                      "swiglu, geglu and geglu_tanh"};

bool is_output_format(Format format) {
  return is_unscaled(format) || format == Format::kFp8 || format == Format::kFp8Block || format == Format::kNvfp4;
}

void check_output(GemmSpec& spec) {
  if (spec.output == Format::kFp8Block && spec.batch > 1)
    fail(ErrorKind::kUnsupported, "a batch has no fp8_block output; the nearest supported is bf16");
  if (is_output_format(spec.output)) return;
  fail(ErrorKind::kUnsupported, "{} output is not supported; the nearest supported is {}", word_of(spec.output),
       is_fp8(spec.output) ? "fp8, fp8_block, or bf16 and then the quantize operation" : "nvfp4");
}

void set_default_layout(GemmSpec& spec) {
  spec.layout = spec.product().main_loop == MainLoop::kDecoded ? Layout::kPacked : Layout::kPlain;
}

void check_layout(GemmSpec& spec) {
  if (spec.layout == Layout::kPacked && spec.main_loop() != MainLoop::kDecoded) {
    fail(ErrorKind::kUnsupported,
         "{} weights are read as they are, never packed; the nearest supported layout is plain", word_of(spec.weights));
  }
}

// A format without groups may be given its own block, and INT8 gains them. A group that is at least a row becomes -1.
void check_group_size(GemmSpec& spec) {
  const int64_t given = spec.group_size;
  if (spec.weights == Format::kInt8 && given > 0) {
    spec.weights = Format::kInt8Group;
    check_product(spec.weights, spec.activations);
  }
  if (!has_groups(spec.weights)) {
    if (given == (spec.weights == Format::kInt8 ? -1 : traits_of(spec.weights).block)) spec.group_size = 0;
    return;
  }
  if (given < 1 && given != -1) bad_input("\"group_size\" is {}, but must be positive, or -1 for whole rows", given);
  const bool tiles_evenly = given == 32 || given % 64 == 0;
  if (!tiles_evenly && given != -1 && given < spec.k) {
    fail(ErrorKind::kUnsupported,
         "{} groups of {} are not supported, only 32, multiples of 64 and whole rows (-1); the nearest supported is {}",
         word_of(spec.weights), given, given < 64 || given % 32 == 0 ? 32 : given / 64 * 64);
  }
  if (!tiles_evenly || given > std::max(spec.k, kDefaultGroupSize)) spec.group_size = -1;
}

void set_default_scale_format(GemmSpec& spec) {
  spec.scale_format = spec.activations == Format::kFp16 ? Format::kFp16 : Format::kBf16;
}

void check_scale_format(GemmSpec& spec) {
  if (spec.scale_format == Format::kFp16 || (spec.scale_format == Format::kBf16 && spec.activations != Format::kFp16))
    return;
  fail(ErrorKind::kUnsupported, "{} scales are not supported with {} activations; the nearest supported are fp16",
       word_of(spec.scale_format), word_of(spec.activations));
}

void check_nonlinearity(GemmSpec& spec) {
  if (is_gated(spec.nonlinearity) && spec.n % 2 != 0) {
    bad_input("\"n\" is {}, but {} pairs gate and up rows, so it must be even", spec.n, word_of(spec.nonlinearity));
  }
}

void check_limit(GemmSpec& spec) {
  if (spec.limit <= 0) bad_input("\"limit\" is {}, but must be positive; leave it out for no clamp", spec.limit);
}

#define GS_GEMM_FIELD(name) GS_FIELD(gemmsmith_gemm_problem, name)

const FieldTable<GemmSpec>& gemm_fields() {
  static const FieldTable<GemmSpec> table = {
      {.place = GS_GEMM_FIELD(n),
       .meaning = "weight rows: the output's width, or twice that when gated",
       .is_required = true,
       .least = 1,
       .in_key = InKey::kAlways},
      {.place = GS_GEMM_FIELD(k),
       .meaning = "the length of each sum",
       .is_required = true,
       .least = 0,
       .in_key = InKey::kAlways},
      {.place = GS_GEMM_FIELD(batch),
       .meaning = "independent products (default 1)",
       .least = 1,
       .check = [](GemmSpec& spec) { check_addressable("the weights", spec.batch, spec.n, spec.k); }},
      {.place = GS_GEMM_FIELD(weights),
       .meaning = weight_format_names() + " (default bf16)",
       .in_key = InKey::kAlways,
       .check = [](GemmSpec& spec) { check_weight_format(spec.weights); }},
      {.place = GS_GEMM_FIELD(activations),
       .meaning = "by default as 16-bit and fp8 weights, and bf16 for the others",
       .in_key = InKey::kAlways,
       .set_default = [](GemmSpec& spec) { spec.activations = default_product(spec.weights)->activations; },
       .check = [](GemmSpec& spec) { check_product(spec.weights, spec.activations); }},
      {.place = GS_GEMM_FIELD(output),
       .meaning = format_names_where(is_output_format),
       .is_epilogue = true,
       .in_key = InKey::kAlways,
       .set_default =
           [](GemmSpec& spec) { spec.output = is_16_bit(spec.activations) ? spec.activations : Format::kBf16; },
       .check = check_output},
      {.place = GS_GEMM_FIELD(layout),
       .meaning = "packed, the default for 4-bit weights, or plain; packed bf16 takes 12 bits and loses none",
       .in_key = InKey::kAlways,
       .set_default = set_default_layout,
       .check = check_layout},
      {.place = GS_GEMM_FIELD(group_size),
       .meaning = "of int4 or int8 weights: 32, a multiple of 64 (int4's default is 128), or -1 for whole rows",
       .in_key = InKey::kAlways,
       .scope = kWeightsWithGroups,
       .set_default = [](GemmSpec& spec) { spec.group_size = has_groups(spec.weights) ? kDefaultGroupSize : 0; },
       .check = check_group_size},
      {.place = GS_GEMM_FIELD(zero_points), .meaning = "int4 weights have zero points", .scope = kInt4Weights},
      {.place = GS_GEMM_FIELD(scale_format),
       .meaning = "of int4 weights' scales: fp16, or bf16, the default unless the activations are fp16",
       .scope = kInt4Weights,
       .set_default = set_default_scale_format,
       .check = check_scale_format},
      {.place = GS_GEMM_FIELD(act_order),
       .meaning = "the weights' columns are sorted by group, and those of x are put in their order",
       .scope = kSortableWeights},
      {.place = GS_GEMM_FIELD(weight_scale_layout),
       .meaning = "of FP4 and mxfp8 weights: linear (default), 8x4 or 128x4",
       .scope = {[](const GemmSpec& spec) { return has_scale_layouts(spec.weights); }, "FP4 and mxfp8 weights"}},
      {.place = GS_GEMM_FIELD(x_scale_layout),
       .meaning = "of nvfp4 activations: linear (default), 8x4 or 128x4",
       .scope = {[](const GemmSpec& spec) { return has_scale_layouts(spec.activations); }, "nvfp4 activations"}},
      {.place = GS_GEMM_FIELD(out_scale_layout),
       .meaning = "of nvfp4 output: linear (default), 8x4 or 128x4",
       .is_epilogue = true,
       .scope = {[](const GemmSpec& spec) { return has_scale_layouts(spec.output); }, "nvfp4 output"}},
      {.place = GS_GEMM_FIELD(bias), .meaning = "none (default), channel, token or element", .is_epilogue = true},
      {.place = GS_GEMM_FIELD(bias_format),
       .meaning = format_names_where(is_unscaled),
       .is_epilogue = true,
       .in_key = InKey::kAlways,
       .scope = {[](const GemmSpec& spec) { return spec.bias != Bias::kNone; }, "a problem with a bias"},
       .set_default = [](GemmSpec& spec) { spec.bias_format = is_unscaled(spec.output) ? spec.output : Format::kFp32; },
       .check = [](GemmSpec& spec) { check_unscaled("a bias in", spec.bias_format); }},
      {.place = GS_GEMM_FIELD(nonlinearity),
       .meaning = one_of(words_for(Nonlinearity{})) + " (default none)",
       .is_epilogue = true,
       .check = check_nonlinearity},
      {.place = GS_GEMM_FIELD(gate_order),
       .meaning = "where the gate rows are: first (default), last or interleaved",
       .is_epilogue = true,
       .scope = kGatedProducts},
      {.place = GS_GEMM_FIELD(gate_alpha),
       .meaning = "scales the gate inside its sigmoid or normal CDF (default 1)",
       .is_epilogue = true,
       .scope = kGatedProducts},
      {.place = GS_GEMM_FIELD(gate_beta),
       .meaning = "is added to the up value (default 0)",
       .is_epilogue = true,
       .scope = kGatedProducts},
      {.place = GS_GEMM_FIELD(limit),
       .meaning = "clamps before the nonlinearity",
       .is_epilogue = true,
       .check = check_limit},
      {.place = GS_GEMM_FIELD(batch_invariant), .meaning = "a row's bits depend on neither M nor the other rows"},
      {.place = GS_GEMM_FIELD(constant_weights),
       .meaning = "no kernel in flight writes the weights, so they may be loaded early",
       .in_key = InKey::kNever},
  };
  return table;
}

#undef GS_GEMM_FIELD

}  // namespace

std::span<const FieldHelp> gemm_field_help() { return gemm_fields().help(); }

Fields fields_of(const gemmsmith_gemm_problem& problem) {
  Fields fields;
  gemm_fields().read_c(&problem, fields);
  return fields;
}

GemmSpec gemm_spec_of(Fields fields) {
  if (const bool* flag = std::get_if<bool>(fields.find("bias")))
    fields.set("bias", word_of(*flag ? Bias::kChannel : Bias::kNone));
  GemmSpec spec;
  gemm_fields().read(fields, spec);
  check_row_length("k", spec.k, spec.weights);
  return spec;
}

Fields fields_of(const GemmSpec& spec) {
  Fields fields = {{"op", "gemm"}};
  gemm_fields().write(spec, fields);
  return fields;
}

Fields key_of(const GemmSpec& spec) {
  Fields key = {{"op", "gemm"}};
  gemm_fields().write_key(spec, key);
  if (spec.layout == Layout::kPacked) key.erase("weight_scale_layout");  // only packing reads it
  return key;
}

}  // namespace gs
