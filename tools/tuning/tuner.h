#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cache/cache_file.h"
#include "tools/tuning/budget.h"
#include "tools/tuning/search/search.h"
#include "tools/tuning/tasks.h"
#include "tools/workloads/workload.h"

namespace gs {

struct BucketReport {
  enum Status {
    kTuned,
    kPinned,
    kRevalidated,
    kKept,
    kOutOfTime,
    kNoMatch,   // --tactic left nothing
    kUnserved,  // `note` says why
  };

  Status status = kTuned;
  CacheEntry entry = {};  // without a winner, only its bucket and causes
  bool was_stale = false;
  std::string note = {};
  std::vector<Measured> measured = {};
  std::vector<Trial> baseline_failures = {};
};

// Tunes problems into a cache.
class Tuner {
 public:
  using Observer = std::function<void(const BucketReport&)>;

  Tuner(Profiler& profiler, const Target& target, CacheWriter& writer, TuningOptions options);

  // Tells the budget what is to come. Returns the number of buckets that have no usable entry.
  int64_t expect(const WorkItem& item);

  // Reports each bucket when it is done. Saves once, at the end or when something is thrown.
  void tune(const WorkItem& item, const std::string& model, const Observer& observe);

 private:
  struct ProblemState;

  BucketReport run_task(ProblemState& state, const BucketTask& task);
  BucketReport search_bucket(ProblemState& state, BucketTask task, Effort effort);
  CandidateList candidates_for(ProblemState& state, const BucketTask& task, Effort effort);

  Profiler& profiler_;
  Target target_;
  CacheWriter& writer_;
  TuningOptions options_;
  Budget budget_;
  std::set<std::pair<std::string, std::vector<int64_t>>> expected_;  // problems and their token counts
};

}  // namespace gs
