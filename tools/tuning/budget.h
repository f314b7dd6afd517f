#pragma once

#include <cstdint>
#include <optional>

#include "tools/tuning/measure/elapsed.h"
#include "tools/tuning/search/search.h"

namespace gs {

// Spreads a time limit over the buckets to tune. Without a limit it allows everything.
class Budget {
 public:
  explicit Budget(std::optional<double> limit_s) : limit_s_(limit_s) {}

  void expect(int64_t buckets) { buckets_left_ += buckets; }

  // Never before the first bucket is done, so that reruns always get further.
  bool spent() const { return limit_s_ && any_done_ && elapsed_.seconds() >= *limit_s_; }

  // `wanted`, if all the buckets left would fit at the pace it has shown; otherwise a quick search.
  Effort affordable(Effort wanted) const {
    const double needed_s = thorough_s_ / thorough_buckets_ * static_cast<double>(buckets_left_);
    return !limit_s_ || needed_s <= *limit_s_ - elapsed_.seconds() ? wanted : Effort::kQuick;
  }

  void finished_bucket(Effort effort, double seconds) {
    any_done_ = true;
    --buckets_left_;
    if (effort == Effort::kQuick) return;
    thorough_s_ += seconds;
    ++thorough_buckets_;
  }

 private:
  std::optional<double> limit_s_;
  Elapsed elapsed_;
  int64_t buckets_left_ = 0;
  bool any_done_ = false;
  double thorough_s_ = 0.25;  // starts as if one usual bucket had been seen
  double thorough_buckets_ = 1;
};

}  // namespace gs
