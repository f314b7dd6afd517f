#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gs {

// What became of a tactic that the gate had accepted.
enum class Outcome {
  kPassed,
  kIneligible,  // it declined the real operands before writing anything, as it may while serving
  kSkipped,     // its kernel keeps killing workers
  kLaunchRefused,
  kWrong,
  kTrapped,
  kTimedOut,
  kImpossiblyFast,
};

std::string_view outcome_name(Outcome outcome);

struct Timing {
  double time_us = 0;  // each launch may overlap the one before
  double isolated_us = 0;
  double noise = 0;  // of the score, relative

  // The tuner cannot know an engine's neighbouring kernels, so both times count.
  double score() const { return time_us + isolated_us; }
};

struct Trial {
  std::string tactic;
  int64_t m = 0;
  Outcome outcome = Outcome::kPassed;
  std::string reason = {};
  Timing timing = {};  // if it was timed

  bool passed() const { return outcome == Outcome::kPassed; }

  // A bug in the tactic, its planner or the measurement.
  bool failed() const { return !passed() && outcome != Outcome::kIneligible && outcome != Outcome::kSkipped; }
};

}  // namespace gs
