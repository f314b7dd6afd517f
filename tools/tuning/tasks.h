// What a tuning has to do, given what the cache already holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/cache.h"
#include "tools/tuning/measure/tactic_index.h"
#include "tools/tuning/search/filter.h"
#include "tools/tuning/search/search.h"

namespace gs {

struct TuningOptions {
  enum Mode {
    kFillGaps,
    kOnlyMissing,  // likewise, but an entry from any kind of search will do
    kRetune,       // search again where there is an entry too
    kRevalidate,   // verify the winners of stale entries, and search nowhere
  };

  Mode mode = kFillGaps;
  TacticFilter filter = {};
  std::vector<std::string> limits = {};
  Effort effort = Effort::kNormal;
  std::optional<double> budget_s = {};
  bool compare_with_cublaslt = true;
};

struct BucketTask {
  enum Kind { kKeep, kSearch, kTimePin, kRevalidate };

  Kind kind = kSearch;
  Bucket bucket = {};
  std::string tactic = {};               // the pin, or the cached winner, if there is one
  std::optional<CacheEntry> entry = {};  // to keep, or else stale
  std::vector<std::string> banned = {};  // anywhere in the bucket
};

std::vector<BucketTask> plan_tasks(const Cache& cache, TacticIndex& tactics, const std::vector<Bucket>& buckets,
                                   const TuningOptions& options);

// For CacheEntry::search. An entry from another kind of search does not stand in for this one.
std::string describe_search(const Problem& problem, const TuningOptions& options, Effort effort);

}  // namespace gs
