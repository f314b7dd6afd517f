#pragma once

#include <map>
#include <optional>
#include <string>

#include "tools/workloads/checkpoint/safetensors.h"
#include "tools/workloads/common/module.h"

namespace gs {

// One module's tensors, by their names within it: "weight", "weight_scale", "qweight".
using ModuleTensors = std::map<std::string, const TensorHeader*>;

struct StoredMatrix {
  MatrixSize size;  // `batch` counts stacked matrices
  bool bias = false;
  ModulePrecision precision = {};
};

// The logical size and the format, from shapes and types. `declared` is what the config says of this module, and
// settles what they leave open. Nothing for what is no matrix or stack of matrices.
std::optional<StoredMatrix> stored_matrix(const ModuleTensors& tensors, const ModulePrecision& declared);

}  // namespace gs
