#pragma once

#include <filesystem>
#include <optional>

#include "runtime/base/json.h"
#include "tools/workloads/common/work_item.h"

namespace gs {

bool is_model_config(const Json& document);

// One rank's products in one step of a Hugging Face model, as plain fields. `path` is the config's file. The layers
// come from the headers in `weights`, a folder or a safetensors file, or else from the description of the model's
// family. Throws bad input if there are neither, and for a split that cannot be made.
Workload read_model(const Json& document, const std::filesystem::path& path,
                    const std::optional<std::filesystem::path>& weights, const Deployment& deployment);

}  // namespace gs
