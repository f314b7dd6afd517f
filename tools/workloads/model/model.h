#pragma once

#include <filesystem>

#include "runtime/base/json.h"
#include "tools/workloads/source.h"

namespace gs {

bool is_model_config(const Json& document);

// One rank's products in one step of a Hugging Face model, as plain fields. `path` is the config's file. Throws bad
// input for an unknown architecture or quantisation, and for a split that cannot be made.
Workload read_model(const Json& document, const std::filesystem::path& path, const Deployment& deployment);

}  // namespace gs
