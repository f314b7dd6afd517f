// The linear layers of each kind of decoder block.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "tools/workloads/model/family.h"
#include "tools/workloads/model/rank.h"
#include "tools/workloads/model/settings.h"

namespace gs {

struct Decoder {
  const ModelFamily& family;
  Settings config;
  int64_t hidden;
  int64_t layer_count;

  template <class Predicate>
  Layers layers_where(Predicate holds) const {
    Layers layers;
    for (int64_t layer = 0; layer < layer_count; ++layer) {
      if (holds(layer)) layers.push_back(layer);
    }
    return layers;
  }

  Layers layers_except(const Layers& sorted) const {
    return layers_where([&](int64_t layer) { return !std::binary_search(sorted.begin(), sorted.end(), layer); });
  }

  // The config's value, or else the family's unless that is 0.
  int64_t size_or_usual(std::string_view key, int64_t usual) const {
    return usual == 0 ? config.size(key) : config.size_or(key, usual);
  }
};

void add_attention(const Decoder& decoder, RankProblems& rank);
void add_feed_forward(const Decoder& decoder, RankProblems& rank);

}  // namespace gs
