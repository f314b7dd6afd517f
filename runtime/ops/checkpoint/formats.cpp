#include "runtime/ops/checkpoint/formats.h"

#include "runtime/base/error.h"
#include "runtime/ops/common/words.h"

namespace gs {

namespace {

// Scales per token need no calibration, and round less than a static one. FP4 inputs would gain no speed.
Format rounding_for(Format weights, Format inputs, Format dtype) {
  if (is_16_bit(inputs)) return dtype;
  if (weights == Format::kFp8Row || weights == Format::kFp8Block) return weights;
  if (weights == Format::kInt8) return inputs == Format::kInt8 ? inputs : dtype;
  // FP8 reads MXFP4 as it is packed for BF16.
  const bool takes_fp8 = weights == Format::kInt4 || (weights == Format::kMxfp4 && dtype == Format::kBf16);
  return takes_fp8 && (inputs == Format::kFp8 || inputs == Format::kFp8Row) ? Format::kFp8Row : dtype;
}

}  // namespace

ProblemFormats formats_for_checkpoint(const Fields& layer) {
  const Format dtype = word_field(layer, "dtype", Format::kBf16);
  if (!is_16_bit(dtype)) bad_input("\"dtype\" is {}, but must be bf16 or fp16", word_of(dtype));
  const Format stored = word_field(layer, "weights", dtype);
  if (is_16_bit(stored)) return {stored, stored, stored};

  // Each part of a fused layer brings a scale of its own, and a scale per row keeps them all exact.
  const Format weights = stored == Format::kFp8 ? Format::kFp8Row : stored;

  const Format inputs =
      word_field(layer, "inputs", default_product(weights) != nullptr ? default_product(weights)->activations : dtype);
  const Format rounding = rounding_for(weights, inputs, dtype);

  // An MoE layer takes 16-bit tokens, and quantises them itself.
  if (layer.flag_or("experts", false)) return {weights, dtype, rounding};
  return {weights, rounding, rounding};
}

}  // namespace gs
