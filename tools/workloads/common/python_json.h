#pragma once

#include <string>
#include <string_view>

namespace gs {

// Python writes Infinity, -Infinity and NaN bare, which is not JSON. This makes strings of them.
std::string quote_non_finite_numbers(std::string_view text);

}  // namespace gs
