// The cache as JSON. docs/formats.md describes every member.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/cache/cache.h"

namespace gs {

inline constexpr std::string_view kCacheFormat = "gemmsmith-cache";

// Raised only when an older release would misread the file. New members need no new version.
inline constexpr int64_t kCacheVersion = 1;

inline constexpr int64_t kMaxCacheBytes = int64_t{1} << 30;

// Throws bad input with `source` (the file's name), the place and the cause.
Cache parse_cache(std::string_view text, std::string_view source);

// Sorted, with one entry a line. Equal caches give equal text.
std::string cache_text(const Cache& cache);

// The same on one line, for a journal.
std::string cache_line(const Cache& cache);

// As 2026-03-01T12:00:00Z.
std::string utc_text(int64_t seconds_since_1970);

}  // namespace gs
