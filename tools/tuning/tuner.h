#pragma once

#include <cstdint>
#include <functional>
#include <map>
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

  // The ranges of M to take all items through, one after the other. Under a budget every item's small M come first.
  std::vector<Bucket> passes() const;

  // Tunes the buckets that end within `pass`, and reports each when it is done. Saves once, at the end or when
  // something is thrown.
  void tune(const WorkItem& item, const Bucket& pass, const std::string& model, const Observer& observe);

 private:
  struct ProblemState;

  // What one item's buckets pass on to the next.
  struct History {
    std::set<std::string> failed;
    std::vector<std::string> last_finalists;
  };

  BucketReport run_task(ProblemState& state, const BucketTask& task);
  BucketReport search_bucket(ProblemState& state, BucketTask task, Effort effort);
  SearchRequest search_request(ProblemState& state, const BucketTask& task, Effort effort);
  CandidateList candidates_for(ProblemState& state, const BucketTask& task, const SearchRequest& request);

  Profiler& profiler_;
  Target target_;
  CacheWriter& writer_;
  TuningOptions options_;
  Budget budget_;
  std::set<std::pair<std::string, std::vector<int64_t>>> expected_;  // problems and their token counts
  std::map<const WorkItem*, History> histories_;
  std::map<std::pair<std::string, int64_t>, std::vector<std::string>> finalists_;  // by main loop and M
};

}  // namespace gs
