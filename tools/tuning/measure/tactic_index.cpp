#include "tools/tuning/measure/tactic_index.h"

namespace gs {

TacticIndex::TacticIndex(const Problem& problem, const Target& target)
    : problem_(problem), target_(target), listed_(problem.tactics(target)) {
  for (const auto& tactic : listed_) by_name_.emplace(tactic->name(), tactic.get());
}

Tactic* TacticIndex::find(std::string_view name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second;
  std::unique_ptr<Tactic> made = problem_.tactic_named(target_, name);
  if (!made) return nullptr;
  Tactic* tactic = discovered_.emplace_back(std::move(made)).get();
  by_name_.emplace(tactic->name(), tactic);
  return tactic;
}

}  // namespace gs
