// The C++ face of checkpoint.h, which says what each field means.
#pragma once

#include "gemmsmith/checkpoint.h"
#include "gemmsmith/runner.hpp"

namespace gemmsmith {

struct CheckpointLayer {
  Format weights = Format::automatic;
  Format inputs = Format::automatic;
  Format dtype = Format::bf16;
  bool experts = false;
};

struct ProblemFormats {
  Format weights;
  Format activations;
};

inline ProblemFormats formats_for(const CheckpointLayer& layer) {
  const gemmsmith_checkpoint_layer given = {sizeof given, static_cast<gemmsmith_format>(layer.weights),
                                            static_cast<gemmsmith_format>(layer.inputs),
                                            static_cast<gemmsmith_format>(layer.dtype), layer.experts ? 1 : 0};
  gemmsmith_format weights = GEMMSMITH_FORMAT_DEFAULT;
  gemmsmith_format activations = GEMMSMITH_FORMAT_DEFAULT;
  detail::check(gemmsmith_checkpoint_formats(&given, &weights, &activations));
  return {static_cast<Format>(weights), static_cast<Format>(activations)};
}

}  // namespace gemmsmith
