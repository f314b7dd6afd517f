#pragma once

#include <vector>

#include "runtime/cache/entry.h"
#include "runtime/plan/verdict.h"

namespace gs {

// Tactics that did not run, counted by cause.
class Rejections {
 public:
  void add(const Verdict& refusal);
  void add(const CachedRejection& rejection);

  // The most common first.
  std::vector<CachedRejection> by_cause() const;

 private:
  CachedRejection* find(const std::string& cause);

  std::vector<CachedRejection> causes_;
};

}  // namespace gs
