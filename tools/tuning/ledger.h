#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "tools/tuning/elapsed.h"

namespace gs {

enum class Activity { kOther, kStartUp, kData, kLoading, kVerifying, kRecording, kTiming };

// By Activity.
using SecondsSpent = std::array<double, 7>;

// Where the time goes. Each moment counts once, for the innermost open charge.
class Ledger {
 public:
  class [[nodiscard]] Charge {
   public:
    Charge(Ledger& ledger, Activity activity) : ledger_(ledger), outer_(ledger.turn_to(activity)) {}
    ~Charge() { ledger_.turn_to(outer_); }
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;

   private:
    Ledger& ledger_;
    Activity outer_;
  };

  Charge charge(Activity activity) { return {*this, activity}; }

  // What closed charges have spent since the last call.
  SecondsSpent take() { return std::exchange(spent_, {}); }

 private:
  Activity turn_to(Activity activity) {
    if (current_ != Activity::kOther) spent_[static_cast<size_t>(current_)] += since_.seconds();
    since_ = {};
    return std::exchange(current_, activity);
  }

  SecondsSpent spent_ = {};
  Activity current_ = Activity::kOther;
  Elapsed since_;
};

}  // namespace gs
