#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tactic/problem.h"
#include "tools/tuning/tuner.h"

namespace gs {

// What a tuning did, bucket by bucket.
class TuneSummary {
 public:
  // `item` outlives the summary. All are of one workload, in whose order they are shown.
  void add(const WorkItem& item, const std::string& label, const BucketReport& report);

  // Whether a tactic failed or a bucket is left without a winner for any other cause than the budget or --tactic.
  bool failed() const { return failed_; }
  bool matched_nothing() const { return !lines_.empty() && count(BucketReport::kNoMatch) == std::ssize(lines_); }

  // Rejections are counted over all problems, or with `verbose` for each. That also shows the winners of variants.
  void print(const Target& target, const std::string& cache_path, double seconds, bool verbose) const;
  void print_json(const Target& target) const;

 private:
  struct Line {
    const WorkItem* item;
    std::string label;
    BucketReport::Status status;
    bool was_stale;
    CacheEntry entry;
  };

  int64_t count(BucketReport::Status status) const;
  void print_winners(const Target& target, bool with_variants) const;
  void print_rejection_counts(bool for_each_problem) const;
  void print_failures() const;

  std::vector<Line> lines_;
  bool failed_ = false;
};

}  // namespace gs
