#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "tools/tuning/measure/elapsed.h"

namespace gs {

enum class Activity { kOther, kStartUp, kData, kLoading, kVerifying, kRecording, kTiming };

// By Activity.
using SecondsSpent = std::array<double, 7>;

// Where the time goes. Each moment counts once, for the innermost open scope.
class ActivityTimer {
 public:
  class [[nodiscard]] Scope {
   public:
    Scope(ActivityTimer& timer, Activity activity) : timer_(timer), outer_(timer.switch_to(activity)) {}
    ~Scope() { timer_.switch_to(outer_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    ActivityTimer& timer_;
    Activity outer_;
  };

  Scope time(Activity activity) { return {*this, activity}; }

  // What closed scopes have spent since the last call.
  SecondsSpent take() { return std::exchange(spent_, {}); }

 private:
  Activity switch_to(Activity activity) {
    if (current_ != Activity::kOther) spent_[static_cast<size_t>(current_)] += since_.seconds();
    since_ = {};
    return std::exchange(current_, activity);
  }

  SecondsSpent spent_ = {};
  Activity current_ = Activity::kOther;
  Elapsed since_;
};

}  // namespace gs
