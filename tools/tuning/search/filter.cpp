#include "tools/tuning/search/filter.h"

#include <fnmatch.h>

#include <algorithm>

namespace gs {

bool matches_any(const std::vector<std::string>& patterns, std::string_view text) {
  const std::string terminated(text);
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
    return pattern == terminated || fnmatch(pattern.c_str(), terminated.c_str(), 0) == 0;
  });
}

}  // namespace gs
