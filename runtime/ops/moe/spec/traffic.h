// How tokens spread over experts: what the cost model expects, and what tuning draws.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace gs {

enum class Routing : int32_t { kRandom, kBalanced, kSkewed };

std::span<const std::string_view> words_for(Routing);

// Each token chooses `top_k` different experts of `total`. Of these, `experts` are on this device.
struct Traffic {
  Routing routing = Routing::kRandom;
  int64_t experts = 1;
  int64_t total = 1;
  int64_t top_k = 1;

  // Tests and timing put this device's experts in the middle.
  int64_t first_expert() const { return (total - experts) / 2; }

  // Expected values on this device. `tiles` is a quick approximation.
  double rows(int64_t tokens) const;
  double busy_experts(int64_t tokens) const;
  double tiles(int64_t tokens, int tile_rows) const;

  // The ids of [tokens][top_k].
  std::vector<int32_t> draw(int64_t tokens, uint64_t seed) const;

  // A draw with about the expected number of busy experts, so that a short timing does not depend on its luck.
  std::vector<int32_t> draw_typical(int64_t tokens, uint64_t seed) const;

  // The rows of each expert on this device.
  std::vector<int32_t> counts(std::span<const int32_t> ids) const;
};

// Enough tiles for `rows` rows, however they spread.
int64_t most_tiles(int64_t rows, int64_t experts, int tile_rows);

}  // namespace gs
