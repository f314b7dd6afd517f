#include "runtime/base/condition.h"

#include <fnmatch.h>

#include <algorithm>

namespace gs {

bool Condition::holds_for(std::string_view value) const {
  const std::string text(value);
  return std::any_of(values.begin(), values.end(), [&](const std::string& pattern) {
    return pattern == text || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  });
}

}  // namespace gs
