#include "runtime/ops/moe/spec/traffic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/verify/numbers.h"

namespace gs {
namespace {

constexpr std::array<std::string_view, 3> kRoutingWords = {"random", "balanced", "skewed"};

// The chance that a token chooses each expert. Skewed, it falls as 1 / (rank + top_k), and the ranks are shuffled.
std::vector<double> chances_of(const Traffic& traffic) {
  const auto top_k = static_cast<double>(traffic.top_k);
  std::vector<double> even(traffic.total, top_k / static_cast<double>(traffic.total));
  if (traffic.routing != Routing::kSkewed) return even;
  std::vector<double> chances(traffic.total);
  for (size_t rank = 0; rank < chances.size(); ++rank) chances[rank] = 1 / (static_cast<double>(rank) + 1 + top_k);
  const double sum = std::accumulate(chances.begin(), chances.end(), 0.0);
  for (double& chance : chances) chance *= top_k / sum;
  if (chances.front() > 1) return even;
  for (size_t i = 1; i < chances.size(); ++i) std::swap(chances[i], chances[verify::mix(0, i) % (i + 1)]);
  return chances;
}

// Points one apart along the running sum of the chances meet different experts, each with its own chance.
void draw_skewed(const Traffic& traffic, uint64_t seed, std::vector<int32_t>& ids) {
  std::vector<double> ends = chances_of(traffic);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const double start = static_cast<double>(verify::mix(seed, slot / traffic.top_k) >> 11) * 0x1p-53;
    const auto found =
        std::upper_bound(ends.begin(), ends.end() - 1, start + static_cast<double>(slot % traffic.top_k));
    ids[slot] = static_cast<int32_t>(found - ends.begin());
  }
}

// Each token shuffles its choices to the front.
void draw_random(const Traffic& traffic, uint64_t seed, std::vector<int32_t>& ids) {
  std::vector<int32_t> order(traffic.total);
  std::iota(order.begin(), order.end(), 0);
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const size_t choice = slot % traffic.top_k;
    std::swap(order[choice], order[choice + verify::mix(seed, slot) % (order.size() - choice)]);
    ids[slot] = order[choice];
  }
}

// The slots go round the experts in a shuffled order.
void draw_balanced(const Traffic& traffic, uint64_t seed, std::vector<int32_t>& ids) {
  std::vector<int32_t> order(traffic.total);
  draw_random({.total = traffic.total, .top_k = traffic.total}, seed, order);
  for (size_t slot = 0; slot < ids.size(); ++slot) ids[slot] = order[slot % order.size()];
}

}  // namespace

std::span<const std::string_view> words_for(Routing /*tag*/) { return kRoutingWords; }

double Traffic::rows(int64_t tokens) const {
  return static_cast<double>(tokens) * static_cast<double>(top_k * experts) / static_cast<double>(total);
}

double Traffic::busy_experts(int64_t tokens) const {
  if (routing == Routing::kBalanced) return std::min(rows(tokens), static_cast<double>(experts));
  const auto busy = [&](double chance) { return 1 - std::pow(1 - chance, static_cast<double>(tokens)); };
  if (routing == Routing::kRandom) return static_cast<double>(experts) * busy(rows(1) / static_cast<double>(experts));
  const std::vector<double> chances = chances_of(*this);
  const auto first = chances.begin() + first_expert();
  return std::transform_reduce(first, first + experts, 0.0, std::plus(), busy);
}

// An expert has a (j + 1)th tile if its count, taken as normal, passes j tiles.
double Traffic::tiles(int64_t tokens, int tile_rows) const {
  const auto count = static_cast<double>(experts);
  const double mean = rows(tokens) / count;
  const double variance = mean * (1 - rows(1) / count) + (routing == Routing::kSkewed ? mean * mean : 0);
  const double deviation = routing == Routing::kBalanced ? 0.1 : std::sqrt(variance) + 0.1;
  if (deviation > tile_rows) return count * (mean / tile_rows + 0.5);
  const double certain = std::max(0.0, std::floor((mean - 4 * deviation) / tile_rows));
  double further = certain;
  for (int step = 1; step < 10; ++step) {
    const double distance = ((certain + step) * tile_rows + 0.5 - mean) / deviation;
    if (distance > 4) break;
    further += std::erfc(distance / std::sqrt(2.0)) / 2;
  }
  Traffic quick = *this;
  if (routing == Routing::kSkewed) quick.routing = Routing::kRandom;
  return quick.busy_experts(tokens) + count * further;
}

std::vector<int32_t> Traffic::draw(int64_t tokens, uint64_t seed) const {
  constexpr std::array kDraws = {draw_random, draw_balanced, draw_skewed};
  std::vector<int32_t> ids(tokens * top_k);
  kDraws.at(static_cast<size_t>(routing))(*this, seed, ids);
  return ids;
}

std::vector<int32_t> Traffic::draw_typical(int64_t tokens, uint64_t seed) const {
  constexpr int kMostDraws = 64;
  const double expected = busy_experts(tokens);
  std::vector<int32_t> best;
  double least_miss = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < kMostDraws && least_miss > 0.5; ++attempt) {
    std::vector<int32_t> ids = draw(tokens, verify::mix(seed, attempt));
    const auto busy = static_cast<double>(experts - std::ranges::count(counts(ids), 0));
    // A light draw would seem to read memory faster than the device can.
    const double miss = std::fabs(busy - expected) + (busy < 0.98 * expected ? expected + 1 : 0);
    if (miss >= least_miss) continue;
    least_miss = miss;
    best = std::move(ids);
  }
  return best;
}

std::vector<int32_t> Traffic::counts(std::span<const int32_t> ids) const {
  std::vector<int32_t> found(experts);
  for (const int32_t id : ids) {
    if (id >= first_expert() && id < first_expert() + experts) ++found[id - first_expert()];
  }
  return found;
}

int64_t most_tiles(int64_t rows, int64_t experts, int tile_rows) {
  const int64_t busy = std::min(rows, experts);
  return busy + (rows - busy) / tile_rows;
}

}  // namespace gs
