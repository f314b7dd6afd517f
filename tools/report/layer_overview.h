#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/report/explanation.h"

namespace gs {

// What `explain` says of many problems: a line for each, and each problem's first fallback.
class LayerOverview {
 public:
  // A problem's token counts come together, and ascend. The item outlives the overview.
  void add(const Explanation& explanation);

  void print(const DeviceDescription& device) const;

 private:
  // Consecutive token counts of which the same can be said.
  struct Span {
    std::string text;
    Bucket m;
  };
  struct Layer {
    const WorkItem* item;
    std::vector<Span> families = {};
    std::vector<Span> sources = {};
    std::vector<double> estimates_us = {};
    std::string note = {};
  };

  static void extend(std::vector<Span>& spans, std::string_view text, int64_t m);
  static std::string spans_text(const std::vector<Span>& spans);

  std::vector<Layer> layers_;
  std::map<Source, int64_t> cases_;
};

}  // namespace gs
