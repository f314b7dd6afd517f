// Problems that differ only in their epilogue run the same main loop, so one's winner is the best guess for another.
#pragma once

#include <vector>

#include "runtime/cache/cache.h"

namespace gs {

Fields without_epilogue(Fields key);

// The cache's other problems of this device that differ from `key` in no more than that, the most alike first.
std::vector<const CachedProblem*> epilogue_variants(const Cache& cache, const CacheKey& key);

}  // namespace gs
