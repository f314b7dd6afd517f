#include "runtime/ops/checkpoint/formats.h"

#include "runtime/base/error.h"
#include "runtime/ops/common/words.h"

namespace gs {

ProblemFormats formats_for_checkpoint(const Fields& layer) {
  const Format dtype = word_field(layer, "dtype", Format::kBf16);
  if (!is_16_bit(dtype)) bad_input("\"dtype\" is {}, but must be bf16 or fp16", word_of(dtype));
  const Format stored = word_field(layer, "weights", dtype);
  if (is_16_bit(stored)) return {stored, stored};

  // Each part of a fused layer brings a scale of its own, and a scale per row keeps them all exact.
  const Format weights = stored == Format::kFp8 ? Format::kFp8Row : stored;

  // An MoE layer takes 16-bit tokens, and quantises them itself.
  if (layer.flag_or("experts", false)) return {weights, dtype};

  // Scales per token need no calibration, and round less than a static one. FP4 inputs would gain no speed.
  const Format inputs = word_field(layer, "inputs", stored);
  return {weights, is_fp8(weights) && !is_16_bit(inputs) ? weights : dtype};
}

}  // namespace gs
