#pragma once

#include <string>
#include <vector>

#include "tools/workloads/checkpoint/stored_modules.h"
#include "tools/workloads/family/scope.h"

namespace gs {

struct RoleSources {
  const std::vector<Module>& described;  // by the model's family, if it is known
  const Json& conventions;               // the resolved description of that name
  const Scope& scope;                    // of the language model, within its family
  const Json& config;                    // the whole of it, for the towers' parts
  int64_t ranks;
};

// Gives each matrix of a checkpoint its role: the family's, where that describes a module of this name and size, or
// else the conventional one for its name. Notes say what has an unknown role or is left out.
std::vector<Module> modules_with_roles(const std::vector<StoredModule>& stored, const RoleSources& sources,
                                       std::vector<std::string>& notes);

}  // namespace gs
