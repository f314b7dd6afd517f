#pragma once

#include <string>
#include <string_view>

namespace gs {

template <class Range, class ToText>
std::string join(const Range& items, std::string_view separator, const ToText& to_text) {
  std::string joined;
  std::string_view before;
  for (const auto& item : items) {
    joined.append(before).append(to_text(item));
    before = separator;
  }
  return joined;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](std::string_view item) { return item; });
}

}  // namespace gs
