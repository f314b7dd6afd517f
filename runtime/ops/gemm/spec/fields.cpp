#include "runtime/ops/gemm/spec/fields.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/base/error.h"
#include "runtime/ops/common/field_checks.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

constexpr int64_t kDefaultInt4Group = 128;

constexpr std::array<FieldHelp, 21> kGemmFieldHelp = {{
    {"n", "weight rows: the output's width, or twice that when gated"},
    {"k", "the length of each sum"},
    {"batch", "independent products (default 1)"},
    {"weights", "bf16 (default), fp16, fp8, fp8_row, fp8_block, nvfp4, mxfp4 or int4"},
    {"activations", "by default as the weights, or bf16 for 4-bit weights"},
    {"output", "bf16, fp16, fp32, fp8 or nvfp4"},
    {"layout", "of 4-bit weights: packed (default) or plain"},
    {"group_size", "of int4 weights: 32, a multiple of 64 (default 128), or -1 for whole rows"},
    {"zero_points", "int4 weights have zero points", true},
    {"weight_scale_layout", "of FP4 weights: linear (default), 8x4 or 128x4"},
    {"x_scale_layout", "of nvfp4 activations: linear (default), 8x4 or 128x4"},
    {"out_scale_layout", "of nvfp4 output: linear (default), 8x4 or 128x4"},
    {"bias", "none (default), channel, token or element"},
    {"bias_format", "bf16, fp16 or fp32"},
    {"nonlinearity", "none (default), gelu, gelu_tanh, relu2, swiglu, geglu or geglu_tanh"},
    {"gate_order", "where the gate rows are: first (default), last or interleaved"},
    {"gate_alpha", "scales the gate inside its sigmoid or normal CDF (default 1)"},
    {"gate_beta", "is added to the up value (default 0)"},
    {"limit", "clamps before the nonlinearity"},
    {"batch_invariant", "a row's bits depend on neither M nor the other rows", true},
    {"constant_weights", "weights are written and synchronised before each run", true},
}};

Format default_activations(Format weights) { return is_four_bit(weights) ? Format::kBf16 : weights; }
Format default_output(Format activations) { return activations == Format::kFp16 ? Format::kFp16 : Format::kBf16; }
Format default_bias_format(Format output) { return output <= Format::kFp32 ? output : Format::kFp32; }
bool is_fp4(Format format) { return format == Format::kNvfp4 || format == Format::kMxfp4; }

float float_field(const Fields& fields, std::string_view name, float otherwise) {
  if (!fields.has(name)) return otherwise;
  const double value = fields.number(name);
  if (!(std::fabs(value) <= std::numeric_limits<float>::max())) {
    bad_input("\"{}\" is {}, but must be finite in FP32", name, value);
  }
  return static_cast<float>(value);
}

void check_format_pair(Format weights, Format activations) {
  if (weights == Format::kFp32) {
    fail(ErrorKind::kUnsupported, "fp32 weights are not supported; the nearest supported are bf16 or fp16");
  }
  bool supported = activations == weights;
  std::string partners = word_of(weights);
  if (has_epilogue_scales(weights)) {
    supported = has_epilogue_scales(activations);
    partners = "fp8 or fp8_row";
  } else if (is_fp4(weights)) {
    supported = is_16_bit(activations) || activations == Format::kNvfp4 || has_epilogue_scales(activations);
    partners = "bf16, fp16, fp8, fp8_row or nvfp4";
  } else if (weights == Format::kInt4) {
    supported = is_16_bit(activations);
    partners = "bf16 or fp16";
  }
  if (supported) return;
  fail(ErrorKind::kUnsupported,
       "no kernel multiplies {0} weights by {1} activations; the nearest supported is {0} weights with {2} "
       "activations{3}",
       word_of(weights), word_of(activations), partners,
       is_fp8(weights) && activations <= Format::kFp32 ? ", which the quantize operation makes" : "");
}

void read_formats(const Fields& fields, GemmSpec& spec) {
  spec.weights = word_field(fields, "weights", Format::kBf16);
  spec.activations = word_field(fields, "activations", default_activations(spec.weights));
  check_format_pair(spec.weights, spec.activations);
  spec.output = word_field(fields, "output", default_output(spec.activations));
  if (spec.output > Format::kFp8 && spec.output != Format::kNvfp4) {
    fail(ErrorKind::kUnsupported, "{} output is not supported; the nearest supported is {}", word_of(spec.output),
         is_fp8(spec.output) ? "fp8, or bf16 and then the quantize operation" : "nvfp4");
  }
  spec.layout = word_field(fields, "layout", is_four_bit(spec.weights) ? Layout::kPacked : Layout::kPlain);
  if (spec.layout == Layout::kPacked && !is_four_bit(spec.weights)) {
    fail(ErrorKind::kUnsupported,
         "{} weights are read as they are, never packed; the nearest supported layout is plain", word_of(spec.weights));
  }
  const int64_t multiple = spec.weights == Format::kInt4 ? 8 : block_length(spec);
  if (is_four_bit(spec.weights) && spec.k % multiple != 0) {
    fail(ErrorKind::kUnsupported,
         "\"k\" is {}, but {} weights need a multiple of {}; the nearest supported is {}, padded "
         "with zeros",
         spec.k, word_of(spec.weights), multiple, round_up(spec.k, multiple).value());
  }
}

void read_groups(const Fields& fields, GemmSpec& spec) {
  const bool is_int4 = spec.weights == Format::kInt4;
  spec.zero_points = fields.flag_or("zero_points", false);
  refuse_idle_field(spec.zero_points, is_int4, "zero_points", "int4 weights");
  const int64_t given = fields.integer_or("group_size", is_int4 ? kDefaultInt4Group : 0);
  if (!is_int4) {
    refuse_idle_field(given != 0 && given != block_length(spec), false, "group_size", "int4 weights");
    return;
  }
  if (given < 1 && given != -1) bad_input("\"group_size\" is {}, but must be positive, or -1 for whole rows", given);
  const bool tiles_evenly = given == 32 || given % 64 == 0;
  if (!tiles_evenly && given != -1 && given < spec.k) {
    fail(ErrorKind::kUnsupported,
         "int4 groups of {} are not supported, only 32, multiples of 64 and whole rows (-1); the nearest supported is "
         "{}",
         given, given < 64 || given % 32 == 0 ? 32 : given / 64 * 64);
  }
  spec.group_size = tiles_evenly && given <= std::max(spec.k, kDefaultInt4Group) ? given : -1;
}

ScaleLayout scale_layout_field(const Fields& fields, std::string_view name, bool applies, std::string_view to) {
  const ScaleLayout layout = word_field(fields, name, ScaleLayout::kLinear);
  refuse_idle_field(layout != ScaleLayout::kLinear, applies, name, to);
  return layout;
}

void read_bias(const Fields& fields, GemmSpec& spec) {
  const bool* flag = std::get_if<bool>(fields.find("bias"));
  spec.bias = flag == nullptr ? word_field(fields, "bias", Bias::kNone) : (*flag ? Bias::kChannel : Bias::kNone);
  spec.bias_format = word_field(fields, "bias_format", default_bias_format(spec.output));
  refuse_idle_field(spec.bias_format != default_bias_format(spec.output), spec.bias != Bias::kNone, "bias_format",
                    "a problem with a bias");
  if (spec.bias_format > Format::kFp32) {
    fail(ErrorKind::kUnsupported, "a bias in {} is not supported; the nearest supported are bf16, fp16 and fp32",
         word_of(spec.bias_format));
  }
}

void read_nonlinearity(const Fields& fields, GemmSpec& spec) {
  spec.nonlinearity = word_field(fields, "nonlinearity", Nonlinearity::kNone);
  spec.gate_order = word_field(fields, "gate_order", GateOrder::kFirst);
  spec.gate_alpha = float_field(fields, "gate_alpha", 1);
  spec.gate_beta = float_field(fields, "gate_beta", 0);
  spec.limit = float_field(fields, "limit", spec.limit);
  if (spec.limit <= 0) bad_input("\"limit\" is {}, but must be positive; leave it out for no clamp", spec.limit);
  const bool gated = is_gated(spec.nonlinearity);
  constexpr std::string_view kGatedOnes = "swiglu, geglu and geglu_tanh";
  refuse_idle_field(spec.gate_order != GateOrder::kFirst, gated, "gate_order", kGatedOnes);
  refuse_idle_field(spec.gate_alpha != 1, gated, "gate_alpha", kGatedOnes);
  refuse_idle_field(spec.gate_beta != 0, gated, "gate_beta", kGatedOnes);
  if (gated && spec.n % 2 != 0) {
    bad_input("\"n\" is {}, but {} pairs gate and up rows, so it must be even", spec.n, word_of(spec.nonlinearity));
  }
}

}  // namespace

std::span<const FieldHelp> gemm_field_help() { return kGemmFieldHelp; }

Fields fields_of(const gemmsmith_gemm_problem& problem) {
  Fields fields = {{"n", problem.n},
                   {"k", problem.k},
                   {"zero_points", problem.zero_points != 0},
                   {"batch_invariant", problem.batch_invariant != 0},
                   {"constant_weights", problem.constant_weights != 0}};
  if (problem.batch != 0) fields.set("batch", problem.batch);
  if (problem.group_size != 0) fields.set("group_size", problem.group_size);
  if (problem.gate_alpha != 0) fields.set("gate_alpha", problem.gate_alpha);
  if (problem.gate_beta != 0) fields.set("gate_beta", problem.gate_beta);
  if (problem.limit != 0 && problem.limit != GemmSpec().limit) fields.set("limit", problem.limit);
  set_word_if_given<Format>(fields, "weights", problem.weights);
  set_word_if_given<Format>(fields, "activations", problem.activations);
  set_word_if_given<Format>(fields, "output", problem.output);
  set_word_if_given<Layout>(fields, "layout", problem.layout);
  set_word_if_given<ScaleLayout>(fields, "weight_scale_layout", problem.weight_scale_layout);
  set_word_if_given<ScaleLayout>(fields, "x_scale_layout", problem.x_scale_layout);
  set_word_if_given<ScaleLayout>(fields, "out_scale_layout", problem.out_scale_layout);
  set_word_if_given<Bias>(fields, "bias", problem.bias);
  set_word_if_given<Format>(fields, "bias_format", problem.bias_format);
  set_word_if_given<Nonlinearity>(fields, "nonlinearity", problem.nonlinearity);
  set_word_if_given<GateOrder>(fields, "gate_order", problem.gate_order);
  return fields;
}

GemmSpec gemm_spec_of(const Fields& fields) {
  GemmSpec spec;
  spec.n = size_field(fields, "n", 1);
  spec.k = size_field(fields, "k", 0);
  spec.batch = fields.has("batch") ? size_field(fields, "batch", 1) : 1;
  check_addressable("the weights", spec.batch, spec.n, spec.k);
  read_formats(fields, spec);
  read_groups(fields, spec);
  spec.weight_scale_layout = scale_layout_field(fields, "weight_scale_layout", is_fp4(spec.weights), "FP4 weights");
  spec.x_scale_layout =
      scale_layout_field(fields, "x_scale_layout", spec.activations == Format::kNvfp4, "nvfp4 activations");
  spec.out_scale_layout = scale_layout_field(fields, "out_scale_layout", spec.output == Format::kNvfp4, "nvfp4 output");
  read_bias(fields, spec);
  read_nonlinearity(fields, spec);
  spec.batch_invariant = fields.flag_or("batch_invariant", false);
  spec.constant_weights = fields.flag_or("constant_weights", false);
  return spec;
}

Fields fields_of(const GemmSpec& spec) {
  Fields fields = {{"op", "gemm"},
                   {"n", spec.n},
                   {"k", spec.k},
                   {"batch", spec.batch},
                   {"weights", word_of(spec.weights)},
                   {"activations", word_of(spec.activations)},
                   {"output", word_of(spec.output)},
                   {"layout", word_of(spec.layout)}};
  if (spec.weights == Format::kInt4) {
    fields.set("group_size", spec.group_size);
    fields.set("zero_points", spec.zero_points);
  }
  if (is_fp4(spec.weights)) fields.set("weight_scale_layout", word_of(spec.weight_scale_layout));
  if (spec.activations == Format::kNvfp4) fields.set("x_scale_layout", word_of(spec.x_scale_layout));
  if (spec.output == Format::kNvfp4) fields.set("out_scale_layout", word_of(spec.out_scale_layout));
  fields.set("bias", word_of(spec.bias));
  if (spec.bias != Bias::kNone) fields.set("bias_format", word_of(spec.bias_format));
  fields.set("nonlinearity", word_of(spec.nonlinearity));
  if (is_gated(spec.nonlinearity)) {
    fields.set("gate_order", word_of(spec.gate_order));
    fields.set("gate_alpha", value_of_float(spec.gate_alpha));
    fields.set("gate_beta", value_of_float(spec.gate_beta));
  }
  if (std::isfinite(spec.limit)) fields.set("limit", value_of_float(spec.limit));
  fields.set("batch_invariant", spec.batch_invariant);
  fields.set("constant_weights", spec.constant_weights);
  return fields;
}

Fields key_of(const GemmSpec& spec) {
  static const Fields defaults = {
      {"batch", int64_t{1}},        {"zero_points", false},         {"weight_scale_layout", "linear"},
      {"x_scale_layout", "linear"}, {"out_scale_layout", "linear"}, {"bias", "none"},
      {"nonlinearity", "none"},     {"gate_order", "first"},        {"gate_alpha", int64_t{1}},
      {"gate_beta", int64_t{0}},    {"batch_invariant", false}};
  Fields key = fields_of(spec);
  for (const auto& [name, value] : defaults) {
    if (key.has(name) && *key.find(name) == value) key.erase(name);
  }
  key.erase("constant_weights");
  if (spec.layout == Layout::kPacked) key.erase("weight_scale_layout");  // only packing reads it
  return key;
}

}  // namespace gs
