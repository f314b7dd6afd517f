// From a resolved description and a config to modules. Everything throws bad input, naming the key that is amiss.
#pragma once

#include <vector>

#include "tools/workloads/common/module.h"
#include "tools/workloads/family/scope.h"

namespace gs {

// The modules of every layer, and then those of the "head", as one of `ranks` ranks has them.
std::vector<Module> describe_model(const Json& family, const Scope& scope, int64_t ranks);

// One matrix, without its place in the model. `scope` is within `description`.
Module describe_module(const Json& description, const Scope& scope, int64_t ranks);

}  // namespace gs
