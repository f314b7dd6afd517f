#include "runtime/tactic/bucket_ends.h"

#include <algorithm>
#include <bit>

#include "runtime/tactic/m_range.h"

namespace gs {
namespace {

constexpr int64_t kLargestPower = int64_t{1} << 62;

// The tile that fills a GPU's waves at one M may leave the last nearly empty at a slightly smaller one. With few waves
// that costs up to half the speed. Grouped products choose their tiles on the device instead.
int buckets_in_octave(const Fields& problem, int64_t top) {
  constexpr double kOutputsInWave = 1 << 22;  // of the largest tiles, on the largest GPUs
  constexpr int64_t kLargestPaddedM = 2048;   // where a last tile of tokens that is nearly empty still costs a fifth
  const auto* op = std::get_if<std::string>(problem.find("op"));
  const auto* n = std::get_if<int64_t>(problem.find("n"));
  if ((op != nullptr && *op != "gemm") || n == nullptr || top <= 64) return 1;
  const double waves = static_cast<double>(top) * static_cast<double>(*n) / kOutputsInWave;
  if (top > 8192 || (waves > 8 && top > kLargestPaddedM)) return 1;
  return waves > 4 || top <= kMostTileTokens ? 2 : 4;
}

}  // namespace

std::vector<int64_t> default_bucket_ends(const Fields& problem, int64_t max_m) {
  std::vector<int64_t> ends;
  if (max_m > 1) ends.push_back(1);
  for (int64_t half = 4; half < max_m && half < kLargestPower; half *= 2) {
    const int parts = buckets_in_octave(problem, 2 * half);
    for (int part = 1; part <= parts; ++part) {
      if (const int64_t end = half + half / parts * part; end < max_m) ends.push_back(end);
    }
  }
  ends.push_back(max_m);
  return ends;
}

int64_t folded_m(const Fields& problem, int64_t m) {
  if (m > kLargestPower) return m;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(m, 1))));
  const std::vector<int64_t> ends = default_bucket_ends(problem, power);
  return *std::lower_bound(ends.begin(), ends.end(), m);
}

}  // namespace gs
