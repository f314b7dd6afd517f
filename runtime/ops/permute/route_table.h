#pragma once

#include <cstdint>
#include <vector>

#include "kernels/args/permute.h"
#include "runtime/ops/permute/routes.h"

namespace gs {

// The routes seen from the destinations, as PermuteEntry describes. `granule` divides granule_of(routes).
std::vector<PermuteEntry> route_table(const Routes& routes, int64_t granule);

}  // namespace gs
