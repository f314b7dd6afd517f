// Turns the selector's rankings into the short chains that a prepared problem keeps loaded.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/runner/runner.h"
#include "runtime/runner/selection.h"

namespace gs {

// What serves one range of M.
struct Chain {
  struct Step {
    Tactic* tactic = nullptr;
    Source source = Source::kModel;
  };

  MRange range;
  std::vector<Step> steps;  // in the order of fallback; at least one
  bool has_entry = false;   // the cache has a usable one
  bool has_stale_entry = false;
  double tuned_us = 0;
  int64_t workspace_bytes = 0;  // the most that any step needs
  std::string fallback_reason;  // if one can be foreseen in this range
  const char* fallback_cause = "";
};

enum class Loading { kNone, kLoad };

// Ascending chains for M from 1 to max_m. Throws "no tactic" if some M has none or, in strict mode, only a fallback.
std::vector<Chain> build_chains(const Runner& runner, const Problem& problem, Selector& selector, int64_t max_m,
                                Loading loading);

}  // namespace gs
