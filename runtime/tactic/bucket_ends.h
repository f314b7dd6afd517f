// The token counts that a problem is tuned for, unless its caller names others.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/base/fields.h"

namespace gs {

// Ascending, with `max_m` last: 1, 8, 16 and on by doubling, and for a dense product some counts between those.
std::vector<int64_t> default_bucket_ends(const Fields& problem, int64_t max_m);

}  // namespace gs
