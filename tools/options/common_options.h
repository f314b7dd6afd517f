// The options that several commands take.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/base/condition.h"
#include "tools/options/command.h"

namespace gs {

Option json_option();
Option registry_option();
Option cache_option();
Option where_option();
Option verbose_option(std::string help);

std::vector<Condition> read_conditions(const Arguments& arguments);

// The value of -o, for a command that writes no JSON. A file that holds JSON is a config or a cache, and is refused.
std::filesystem::path read_output_path(const Arguments& arguments);

}  // namespace gs
