#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/site.h"
#include "tools/tuning/tuner.h"

namespace gs {

// What a tuning did, bucket by bucket.
class TuneSummary {
 public:
  // `item` outlives the summary.
  void add(const WorkItem& item, const std::string& label, const BucketReport& report);

  // Whether a tactic failed or a bucket is left without a winner for any other cause than the budget or --tactic.
  bool failed() const { return failed_; }
  bool matched_nothing() const { return !lines_.empty() && count(BucketReport::kNoMatch) == std::ssize(lines_); }

  void print(const Site& site, const std::string& cache_path, double seconds) const;
  void print_json(const Site& site) const;

 private:
  struct Line {
    const WorkItem* item;
    std::string label;
    BucketReport::Status status;
    bool was_stale;
    CacheEntry entry;
  };

  int64_t count(BucketReport::Status status) const;
  void print_winners(const Site& site) const;
  void print_causes() const;

  std::vector<Line> lines_;
  bool failed_ = false;
};

}  // namespace gs
