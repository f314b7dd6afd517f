#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tools/tuning/measure/profiler.h"
#include "tools/tuning/measure/tactic_index.h"

namespace gs {

// cuBLASLt on a problem, or on its BF16 twin, for comparison.
class Baseline {
 public:
  // The problem and the target outlive it.
  Baseline(const Problem& subject, const Target& target);

  // Whether the comparison is with the problem's own cuBLASLt tactics.
  bool is_subject() const { return twin_ && twin_->fields() == subject_.fields(); }

  // The fastest verified one of the library's first `most` suggestions, if any. Those that fail go to `failures`.
  std::optional<TacticRef> fastest(Profiler& profiler, int64_t m, size_t most, std::vector<Trial>& failures);

 private:
  const Problem& subject_;
  Target target_;
  std::unique_ptr<Problem> twin_;
  std::optional<TacticIndex> tactics_;
};

}  // namespace gs
