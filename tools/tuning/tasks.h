// What a tuning has to do, given what the cache already holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/cache.h"
#include "tools/tuning/measure/tactic_index.h"
#include "tools/tuning/search/filter.h"
#include "tools/tuning/search/search.h"
#include "tools/workloads/workload.h"

namespace gs {

struct TuningOptions {
  enum Mode {
    kFillGaps,
    kOnlyMissing,  // likewise, but an entry from any kind of search will do
    kRetune,       // search again where there is an entry too
    kRevalidate,   // verify the winners of stale entries, and search only where one is gone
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

// A variant is no part of a model's step, but what some engine makes of one of its layers. It may be searched briefly.
inline bool is_variant(const WorkItem& item) { return item.count == 0; }

std::vector<BucketTask> plan_tasks(const Cache& cache, TacticIndex& tactics, const WorkItem& item,
                                   const TuningOptions& options);

// For CacheEntry::search. An entry from another kind of search does not stand in for this one.
std::string describe_search(const Problem& problem, const TuningOptions& options, Effort effort, bool is_brief = false);

// The entries that a search can start from: those that serve this M for the same product with another epilogue.
std::vector<const CacheEntry*> entries_of_variants(const Cache& cache, TacticIndex& tactics, int64_t m);

}  // namespace gs
