// The C entry point of gemmsmith/checkpoint.h.
#include "gemmsmith/checkpoint.h"
#include "runtime/api/boundary.h"
#include "runtime/ops/checkpoint/formats.h"
#include "runtime/ops/common/words.h"

gemmsmith_status gemmsmith_checkpoint_formats(const gemmsmith_checkpoint_layer* layer, gemmsmith_format* weights,
                                              gemmsmith_format* activations) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(layer, "layer");
    gs::Fields fields = {{"experts", given.experts != 0}};
    gs::set_word_if_given<gs::Format>(fields, "weights", given.weights);
    gs::set_word_if_given<gs::Format>(fields, "inputs", given.inputs);
    gs::set_word_if_given<gs::Format>(fields, "dtype", given.dtype);
    const gs::ProblemFormats formats = gs::formats_for_checkpoint(fields);
    gs::required(weights, "weights") = static_cast<gemmsmith_format>(formats.weights);
    gs::required(activations, "activations") = static_cast<gemmsmith_format>(formats.activations);
  });
}
