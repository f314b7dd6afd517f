// The one mapping from a checkpoint's quantisation to a problem. gemmsmith/checkpoint.h says what the fields mean.
#pragma once

#include "kernels/args/formats.h"
#include "runtime/base/fields.h"

namespace gs {

struct ProblemFormats {
  Format weights;
  Format activations;
  Format rounding;  // of an MoE layer; for a dense product, its activations
};

// `layer` may have "weights", "inputs", "dtype" and "experts". Throws bad input for a word that is no format.
ProblemFormats formats_for_checkpoint(const Fields& layer);

}  // namespace gs
