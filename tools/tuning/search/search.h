#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/tuning/search/baseline.h"
#include "tools/tuning/search/candidates.h"

namespace gs {

enum class Effort { kQuick, kNormal, kExhaustive };

std::string_view effort_name(Effort effort);
std::optional<Effort> effort_named(std::string_view name);

// How many of the vendor's suggestions are tried, in its own order.
size_t vendor_algorithms_at(Effort effort);

struct SearchRequest {
  Bucket bucket;
  Effort effort = Effort::kNormal;
  std::string incumbent = {};           // stays unless it loses by more than the noise; by default, the first candidate
  std::vector<std::string> hints = {};  // tried first: the best of a neighbouring bucket, or for another epilogue
  Baseline* baseline = nullptr;         // null: no comparison
  bool is_brief = false;                // the hints are known to be good, so only a few others join them
};

// A candidate's last word: its most precise timing, or what went wrong.
struct Measured {
  Trial trial;
  double estimate_us = 0;
  TimingLevel timing_level = TimingLevel::kScreen;
};

struct SearchResult {
  const Tactic* winner = nullptr;  // verified at each of the bucket's probe sizes; null if nothing could run
  Timing timing;                   // measured again after the choice, which favours a lucky timing
  std::optional<double> cublaslt_us;
  std::vector<std::string> finalists;
  std::vector<Measured> measured;
  std::vector<Trial> baseline_failures;
};

// Finds the fastest verified candidate for one bucket.
SearchResult search(Profiler& profiler, const Problem& problem, std::vector<Candidate> candidates,
                    const SearchRequest& request);

}  // namespace gs
