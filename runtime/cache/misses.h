#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/base/fields.h"

namespace gs {

inline constexpr std::string_view kMissesFormat = "gemmsmith-misses";

// A problem that was served without a cache entry.
struct Miss {
  Fields problem;          // Problem::fields()
  std::vector<int64_t> m;  // in any order
};

// Adds to the file of misses, which is a workload. Locks, merges and renames, so all ranks can share one file. Throws
// if the file cannot be written or holds something else, which then stays as it is.
void record_misses(const std::filesystem::path& path, std::span<const Miss> misses);

}  // namespace gs
