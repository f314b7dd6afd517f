#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/workloads/checkpoint/stored_matrix.h"

namespace gs {

// A matrix of a checkpoint, or all routed experts of a layer, whose role is not yet known.
struct StoredModule {
  std::string path;
  StoredMatrix matrix;  // of experts: N is the intermediate size, K the hidden one, and `batch` their number
  bool is_experts = false;
  bool gated = false;
};

// What the config says of the module at a path.
using DeclaredPrecision = std::function<ModulePrecision(const std::string& path)>;

// Gathers tensors into modules, in the order of their names. A stack that holds no experts keeps its `batch`.
std::vector<StoredModule> stored_modules(const TensorHeaders& tensors, const DeclaredPrecision& declared);

}  // namespace gs
