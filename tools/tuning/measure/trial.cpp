#include "tools/tuning/measure/trial.h"

namespace gs {

std::string_view outcome_name(Outcome outcome) {
  switch (outcome) {
    case Outcome::kPassed: return "passed";
    case Outcome::kIneligible: return "ineligible";
    case Outcome::kSkipped: return "skipped";
    case Outcome::kLaunchRefused: return "launch refused";
    case Outcome::kWrong: return "wrong";
    case Outcome::kTrapped: return "trapped";
    case Outcome::kTimedOut: return "timed out";
    case Outcome::kImpossiblyFast: return "impossibly fast";
  }
  return {};
}

}  // namespace gs
