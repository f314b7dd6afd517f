#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gs {

// --where NAME=VALUE[,VALUE...]. Every condition must hold, each by any of its values; * in one matches anything.
struct Condition {
  std::string name;
  std::vector<std::string> values;

  bool holds_for(std::string_view value) const;
};

}  // namespace gs
