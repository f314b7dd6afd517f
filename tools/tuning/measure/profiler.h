#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tactic/problem.h"
#include "tools/tuning/measure/trial.h"

namespace gs {

struct Case {
  const Problem& problem;
  int64_t m;
};

// Whose tactic is meant: the case's own problem, or its Problem::vendor_baseline.
enum class Side { kSubject, kBaseline };

// A tactic as a worker process is told of it.
struct TacticRef {
  std::string tactic;
  std::string kernel = {};  // shared by tactics that launch the same code
  Side side = Side::kSubject;
};

enum class VerifyLevel {
  kTwoPasses,  // exact data, then random data
  kRepeated,   // and then again on other workspace contents, for the same bits
};

enum class TimingLevel {
  kScreen,             // enough to drop the slow
  kFinal,              // enough to choose among the best
  kRecord,             // for the cache
  kPublish,            // long enough to meet the power limit
  kPublishOverlapped,  // likewise, but leaves isolated_us at 0
};

// Where tactics really run. Each method gives one trial per tactic, in their order, whatever a tactic does. It
// throws if the case cannot be set up, and ErrorKind::kDeviceLost if no further case can be either.
class Profiler {
 public:
  virtual ~Profiler() = default;

  virtual std::vector<std::string> discover(const Case& where, Side side) = 0;
  virtual std::vector<Trial> verify(const Case& where, const std::vector<TacticRef>& refs,
                                    VerifyLevel verify_level) = 0;

  // Interleaved. Only verified tactics are to be timed.
  virtual std::vector<Trial> time(const Case& where, const std::vector<TacticRef>& refs, TimingLevel timing_level) = 0;

  // Verifies them in two passes, then gives those that pass a short timing.
  std::vector<Trial> screen(const Case& where, const std::vector<TacticRef>& refs);
};

}  // namespace gs
