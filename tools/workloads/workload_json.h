#pragma once

#include <filesystem>
#include <string>

#include "runtime/base/json.h"
#include "tools/workloads/workload.h"

namespace gs {

// The items have their fields as typed, and no `problem` yet. Throws bad input, naming `path` and the place.
Workload workload_from_json(const Json& document, const std::filesystem::path& path);

// A workload file, with one problem a line.
std::string workload_text(const Workload& workload);

}  // namespace gs
