#pragma once

#include <span>
#include <string_view>
#include <unordered_map>

#include "runtime/tactic/problem.h"

namespace gs {

// A problem's tactics, made once and found by name. The problem and the target outlive it.
class TacticIndex {
 public:
  TacticIndex(const Problem& problem, const Target& target);

  const Problem& problem() const { return problem_; }
  const DeviceDescription& device() const { return target_.device; }

  // Those of Problem::tactics.
  const Tactics& listed() const { return listed_; }

  // Discovered tactics too. Null if there is none of that name.
  Tactic* find(std::string_view name);

 private:
  const Problem& problem_;
  Target target_;
  Tactics listed_;
  Tactics discovered_;
  std::unordered_map<std::string_view, Tactic*> by_name_;
};

}  // namespace gs
