#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace gs {

// Up to this M, one tile can hold every token.
constexpr int64_t kMostTileTokens = 256;

struct MRange {
  int64_t m_min = 0;
  int64_t m_max = 0;
};

// The range of M that shares one untuned choice with `m`: 1, 2, 3-4, 5-8, 9-16, steps of 8 to 64, then four to an
// octave while a wave of tiles more or less still matters, then whole octaves.
constexpr MRange untuned_range(int64_t m) {
  constexpr int64_t kLastFineM = 16384;
  if (m == 1) return {1, 1};
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(m - 1)));
  const int64_t step = m <= 16 || m > kLastFineM ? octave : std::max<int64_t>(8, octave / 4);
  const int64_t below = (m - 1) / step * step;
  return {below + 1, below + std::min(step, std::numeric_limits<int64_t>::max() - below)};
}

}  // namespace gs
