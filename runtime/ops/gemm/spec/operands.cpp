#include "runtime/ops/gemm/spec/operands.h"

#include <algorithm>

#include "kernels/formats/scale_layout.h"
#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"

namespace gs {
namespace {

constexpr MatrixNames kActivationNames = {"x", "x_scales", "", "x_stride", "x_batch_stride", "x_scale_stride"};

int element_alignment(Format format) { return std::max(bits_of(format) / 8, 1); }

// At K = 0 nothing is read, so null will do.
void check_read_along_k(const GemmSpec& spec, const char* name, const void* pointer, int alignment) {
  (spec.k > 0 ? check_pointer : check_optional_pointer)(name, pointer, alignment);
}

void resolve_values(const GemmSpec& spec, int64_t rows, Format format, const MatrixNames& names, Matrix& matrix) {
  matrix.format = format == Format::kFp8Row ? Format::kFp8 : format;
  matrix.layout = Layout::kPlain;
  check_read_along_k(spec, names.data, matrix.data, element_alignment(format));
  const Strides strides = resolve_strides({names.row_stride,
                                           names.batch_stride,
                                           {matrix.row_stride, matrix.batch_stride},
                                           spec.batch,
                                           rows,
                                           spec.k,
                                           bits_of(format)});
  matrix.row_stride = strides.row;
  matrix.batch_stride = strides.batch;
  if (has_block_scales(format)) return;
  check_unused(names.scale_stride, matrix.scale_stride != 0, "this format has no block scales");
  check_unused(names.scales, matrix.scales != nullptr && is_unscaled(format), "16-bit values have no scales");
  matrix.scales = nullptr;
}

void resolve_block_scales(const GemmSpec& spec, ScaleShape shape, const MatrixNames& names, Matrix& matrix) {
  const auto [rows, columns] = shape;
  const int bytes = traits_of(matrix.format).scale_bytes;
  check_read_along_k(spec, names.scales, matrix.scales, bytes);
  check_unused(names.scale_stride, matrix.scale_stride != 0 && matrix.scale_layout != ScaleLayout::kLinear,
               "tiled scales have no row stride");
  matrix.scale_stride =
      resolve_strides(
          {names.scale_stride, names.batch_stride, {matrix.scale_stride, 0}, spec.batch, rows, columns, 8 * bytes})
          .row;
  matrix.scale_batch_stride = scale_count(matrix.scale_layout, rows, matrix.scale_stride);
}

Matrix resolved_activations(const GemmSpec& spec, const gemmsmith_gemm_args& args) {
  Matrix x = {};
  x.data = args.x;
  x.row_stride = args.x_stride;
  x.batch_stride = args.x_batch_stride;
  x.scales = args.x_scales;
  x.scale_stride = args.x_scale_stride;
  x.scale_layout = spec.x_scale_layout;
  resolve_values(spec, args.m, spec.activations, kActivationNames, x);
  if (has_block_scales(x.format)) {
    x.group_size = traits_of(x.format).block;
    resolve_block_scales(spec, activation_scale_shape(x.format, args.m, spec.k), kActivationNames, x);
  }
  return x;
}

Matrix resolved_weights(const GemmSpec& spec, const gemmsmith_gemm_args& args) {
  Matrix weights = {};
  weights.data = args.weights;
  weights.row_stride = args.weight_stride;
  weights.batch_stride = args.weight_batch_stride;
  weights.scales = args.weight_scales;
  weights.zeros = args.weight_zeros;
  weights.scale_stride = args.weight_scale_stride;
  if (spec.layout == Layout::kPlain) {
    check_unused("weight_zeros", weights.zeros != nullptr && !spec.zero_points, "the problem has no zero_points");
    return plain_weights(spec, weights, kWeightNames);
  }
  constexpr const char* kIsPacked = "the weights are packed; pack them first, or prepare with the plain layout";
  check_unused("weight_scales", weights.scales != nullptr, kIsPacked);
  check_unused("weight_zeros", weights.zeros != nullptr, kIsPacked);
  check_unused("weight_stride", weights.row_stride != 0, kIsPacked);
  check_unused("weight_batch_stride", weights.batch_stride != 0, kIsPacked);
  check_unused("weight_scale_stride", weights.scale_stride != 0, kIsPacked);
  // Packed MXFP4 has its row factors even at K = 0.
  (packed_layout_of(spec).bytes() > 0 ? check_pointer : check_optional_pointer)("weights", weights.data, 16);
  return packed_weights(spec, weights.data);
}

struct NamedScales {
  const char* name;
  const void* values;
};

// A side's FP8 scales and its optional ones have the same place in the epilogue.
Factors side_factors(Format format, NamedScales own, NamedScales optional, int64_t count) {
  const Scaling scaling = traits_of(format).scaling;
  const NamedScales& used = has_epilogue_scales(format) ? own : optional;
  check_unused(optional.name, has_epilogue_scales(format) && optional.values != nullptr,
               "fp8, fp8_row and int8 have scales of their own; multiply it into those by row");
  (scaling == Scaling::kRow ? check_pointer : check_optional_pointer)(used.name, used.values, sizeof(float));
  const auto* values = static_cast<const float*>(used.values);
  return scaling == Scaling::kTensor || values == nullptr ? Factors{values, 0, 0} : Factors{values, count, 1};
}

void resolve_bias(const GemmSpec& spec, const gemmsmith_gemm_args& args, Epilogue& epilogue) {
  epilogue.bias = args.bias;
  epilogue.beta = args.beta;
  check_unused("bias_stride", args.bias_stride != 0 && spec.bias != Bias::kElement, "the bias is not per element");
  if (spec.bias == Bias::kNone) {
    check_unused("bias", args.bias != nullptr, "the problem was prepared without a bias");
    check_unused("beta", args.beta != nullptr, "it scales the bias, and the problem was prepared without one");
    return;
  }
  check_pointer("bias", args.bias, element_alignment(spec.bias_format));
  check_optional_pointer("beta", args.beta, sizeof(float));
  Strides strides = spec.bias == Bias::kChannel ? Strides{0, spec.n} : Strides{1, args.m};
  if (args.bias == args.out) {
    strides = {epilogue.out_stride, epilogue.out_batch_stride};
    if (spec.bias != Bias::kElement || is_gated(spec.nonlinearity) || spec.bias_format != spec.output ||
        (args.bias_stride != 0 && args.bias_stride != strides.row)) {
      bad_input("\"bias\" is \"out\", which needs an ungated bias per element with the output's format and stride");
    }
  } else if (spec.bias == Bias::kElement) {
    strides = resolve_strides(
        {"bias_stride", "batch", {args.bias_stride, 0}, spec.batch, args.m, spec.n, bits_of(spec.bias_format)});
  }
  epilogue.bias_batch_stride = strides.batch;
  epilogue.bias_token_stride = strides.row;
  epilogue.bias_channel_stride = spec.bias == Bias::kToken ? 0 : 1;
}

Epilogue resolved_epilogue(const GemmSpec& spec, const gemmsmith_gemm_args& args) {
  check_pointer("out", args.out, element_alignment(spec.output));
  check_optional_pointer("alpha", args.alpha, sizeof(float));
  check_optional_pointer("out_scale", args.out_scale, sizeof(float));
  const Strides strides = resolve_strides({"out_stride",
                                           "out_batch_stride",
                                           {args.out_stride, args.out_batch_stride},
                                           spec.batch,
                                           args.m,
                                           spec.out_width(),
                                           bits_of(spec.output),
                                           true});
  Epilogue epilogue = bare_epilogue(spec);
  epilogue.out = args.out;
  epilogue.out_stride = strides.row;
  epilogue.out_batch_stride = strides.batch;
  epilogue.alpha = {args.alpha, 0, 0};
  epilogue.channel_scales = side_factors(spec.weights, {"weight_scales", args.weight_scales},
                                         {"channel_scales", args.channel_scales}, spec.n);
  epilogue.token_scales =
      side_factors(spec.activations, {"x_scales", args.x_scales}, {"token_scales", args.token_scales}, args.m);
  epilogue.out_scale = args.out_scale;
  resolve_bias(spec, args, epilogue);
  return epilogue;
}

int64_t resolved_out_scale_stride(const GemmSpec& spec, const gemmsmith_gemm_args& args) {
  const bool has_fp8_blocks = spec.output == Format::kFp8Block;
  check_unused("out_scale_stride", args.out_scale_stride != 0 && !has_fp8_blocks, "the output is not fp8_block");
  check_unused("out_scale", args.out_scale != nullptr && has_fp8_blocks, "fp8_block output finds its own scales");
  if (!has_fp8_blocks) return 0;
  const auto [rows, columns] = activation_scale_shape(spec.output, args.m, spec.out_width());
  return resolve_strides({"out_scale_stride", "batch", {args.out_scale_stride, 0}, 1, rows, columns, 32}).row;
}

}  // namespace

Matrix plain_weights(const GemmSpec& spec, const Matrix& given, const MatrixNames& names) {
  Matrix weights = given;
  weights.scale_layout = spec.weight_scale_layout;
  weights.group_size = block_length(spec);
  weights.has_zero_points = spec.zero_points ? 1 : 0;
  weights.has_fp16_scales = spec.has_fp16_scales() ? 1 : 0;
  resolve_values(spec, spec.n, spec.weights, names, weights);
  if (spec.zero_points) check_read_along_k(spec, names.zeros, weights.zeros, 1);
  if (has_block_scales(spec.weights)) resolve_block_scales(spec, weight_scale_shape(spec), names, weights);
  return weights;
}

Matrix packed_weights(const GemmSpec& spec, const void* data) {
  Matrix weights = {};
  weights.data = data;
  weights.batch_stride = packed_layout_of(spec).bytes();
  weights.group_size = block_length(spec);
  weights.format = spec.weights;
  weights.layout = Layout::kPacked;
  weights.has_zero_points = spec.zero_points ? 1 : 0;
  weights.has_fp16_scales = spec.has_fp16_scales() ? 1 : 0;
  return weights;
}

const int32_t* checked_input_order(const GemmSpec& spec, const char* name, const int32_t* order) {
  check_unused(name, order != nullptr && !spec.act_order, "the problem was prepared without act_order");
  if (spec.act_order) check_read_along_k(spec, name, order, sizeof(int32_t));
  return order;
}

Epilogue bare_epilogue(const GemmSpec& spec) {
  Epilogue epilogue = {};
  epilogue.bias_format = spec.bias_format;
  epilogue.out_format = spec.output;
  epilogue.nonlinearity = spec.nonlinearity;
  epilogue.gate_order = spec.gate_order;
  epilogue.gate_alpha = spec.gate_alpha;
  epilogue.gate_beta = spec.gate_beta;
  epilogue.limit = spec.limit;
  return epilogue;
}

GemmOperands gemm_operands(const GemmSpec& spec, const gemmsmith_gemm_args& args) {
  if (has_block_scales(spec.output)) check_pointer("out_scales", args.out_scales, traits_of(spec.output).scale_bytes);
  check_unused("out_scales", args.out_scales != nullptr && !has_block_scales(spec.output),
               "only fp8_block and nvfp4 output have block scales; the factor for an output is \"out_scale\"");
  return {.m = args.m,
          .n = spec.n,
          .k = spec.k,
          .batch = spec.batch,
          .x = resolved_activations(spec, args),
          .weights = resolved_weights(spec, args),
          .epilogue = resolved_epilogue(spec, args),
          .out_scales = args.out_scales,
          .out_scale_stride = resolved_out_scale_stride(spec, args),
          .out_scale_layout = spec.out_scale_layout,
          .input_order = checked_input_order(spec, "input_order", args.input_order)};
}

}  // namespace gs
