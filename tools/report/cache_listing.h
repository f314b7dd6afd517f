// What `cache show` prints.
#pragma once

#include "runtime/cache/cache.h"
#include "runtime/tactic/problem.h"

namespace gs {

// With a target, each entry has its status there.
void print_cache(const Cache& cache, const Target* target);
void print_cache_json(const Cache& cache, const Target* target);

}  // namespace gs
