// The token counts that a problem is tuned for, unless its caller names others.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/base/fields.h"

namespace gs {

// Ascending, with `max_m` last: 1, 8, 16 and on by doubling, and for a dense product some counts between those.
std::vector<int64_t> default_bucket_ends(const Fields& problem, int64_t max_m);

// The token count whose tuning stands for an M seen in the field: the next power of two, or a default end before that.
int64_t folded_m(const Fields& problem, int64_t m);

}  // namespace gs
