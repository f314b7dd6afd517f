// Lines of a PyTorch TunableOp file, tuned or not.
#pragma once

#include <string_view>

#include "tools/workloads/shape_list.h"

namespace gs {

// A line that records a library's version.
bool is_tunable_op_validator(std::string_view line);

// A record or a validator.
bool is_tunable_op(std::string_view line);

ListedShape parse_tunable_op(std::string_view line);

}  // namespace gs
