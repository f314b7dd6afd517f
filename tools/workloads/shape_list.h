// Lists of shapes that other tools record: PyTorch TunableOp files, and CSV files with named columns.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/workload.h"

namespace gs {

// The items have plain fields. Notes count the rows that were skipped, by cause; if all were, it throws bad input.
Workload parse_shape_list(std::string_view text, std::string_view source);

// One row of either kind of list. Their readers throw bad input, with the cause alone, for a row to skip.
struct ListedShape {
  std::string name;
  int64_t m = 0;
  Fields fields;
  std::string_view remark = {};  // how it was read, where that is not plain
};

}  // namespace gs
