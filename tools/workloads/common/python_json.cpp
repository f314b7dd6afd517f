#include "tools/workloads/common/python_json.h"

#include <algorithm>

namespace gs {
namespace {

// Of the string or comment that `text` starts with; otherwise 1.
size_t opaque_length(std::string_view text) {
  if (text.starts_with("//")) return text.find('\n');
  if (text.starts_with("/*")) return text.find("*/", 2);
  if (!text.starts_with('"')) return 1;
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

std::string quote_non_finite_numbers(std::string_view text) {
  std::string json;
  json.reserve(text.size());
  while (!text.empty()) {
    size_t length = std::min(opaque_length(text), text.size());
    std::string_view quote;
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (!text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    json.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(length);
  }
  return json;
}

}  // namespace gs
