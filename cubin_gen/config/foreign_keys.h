#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/base/fields.h"

namespace gs {

// For a key of TensorRT-LLM's configs: why its value in `settings` cannot be built here, or what to write instead.
std::optional<std::string> foreign_key_reason(std::string_view key, const Fields& settings);

}  // namespace gs
