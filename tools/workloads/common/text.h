#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gs {

std::string ascii_lower(std::string_view text);

// Without white space at either end, no-break spaces included.
std::string_view trim_blanks(std::string_view text);

// Never empty: "" gives one empty part.
std::vector<std::string_view> split_at(std::string_view text, char separator);

// The words of `list` are separated by spaces.
bool lists_word(std::string_view list, std::string_view word);

}  // namespace gs
