#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/shape_list.h"

namespace gs {

// The columns of a CSV list of dense products or of MoE layers, under gemmsmith's names or aiter's.
class ShapeTable {
 public:
  // Nothing if the line is no such header. Throws bad input if it names a column twice.
  static std::optional<ShapeTable> from_header(std::string_view line, std::string_view source);

  ListedShape parse_row(std::string_view line) const;

  // Columns that are ignored or missed.
  std::vector<std::string> notes() const;

 private:
  class Row;

  std::string op_;
  char delimiter_ = ',';
  size_t width_ = 0;
  std::map<std::string, size_t, std::less<>> columns_;
  std::string ignored_;
};

}  // namespace gs
