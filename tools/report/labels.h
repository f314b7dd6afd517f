// What people call the parts of a cache.
#pragma once

#include <string>

#include "runtime/cache/cache.h"

namespace gs {

// "1", "2-16", "17 and up" or "all".
std::string bucket_text(const Bucket& bucket);

// "NVIDIA H100 80GB HBM3, 132 SMs".
std::string device_text(const CacheKey& key);

// Its distinct names, the first few; empty if it has none.
std::string names_text(const CachedProblem& problem);

}  // namespace gs
