#pragma once

#include <string>
#include <string_view>

#include "runtime/cache/cache.h"

namespace gs {

// One self-contained page. `name` is the cache's, for the title.
std::string report_html(const Cache& cache, std::string_view name);

}  // namespace gs
