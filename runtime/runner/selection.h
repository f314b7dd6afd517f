// Which tactic serves which M: the one answer that the runner, `explain` and `bench` share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tactic/m_range.h"
#include "runtime/tactic/problem.h"

namespace gs {

class Cache;
struct CachedProblem;

enum class Source {
  kCache,     // the tuned or pinned tactic
  kModel,     // no usable entry: the winner for another epilogue, or else the cost model's first choice
  kFallback,  // the cached tactic was refused, or nothing of the first tier was accepted
};

std::string_view source_name(Source source);

struct SelectionOptions {
  const Cache* cache = nullptr;
  std::optional<Backend> backend = {};  // allow only this one
};

// A tactic, and what its planner and the gate said of one M with dense, aligned operands and ample workspace.
struct PlannedTactic {
  Tactic* tactic = nullptr;  // owned by the selector
  Verdict verdict = {};
  Plan plan = {};  // also when the gate refused it; empty if the planner did
};

struct Selection {
  std::vector<PlannedTactic> chain;     // the accepted, in the order of fallback; the first serves. Empty if none can.
  std::vector<PlannedTactic> rejected;  // the rest of the allowed backends' tactics, banned ones too
  Source source = Source::kFallback;
  std::string reason;  // for a fallback: what was refused, and why
};

// An order of tactics that holds for a range of M. Ranges tile all M, and end wherever a cache entry does.
struct Ranking {
  MRange range;
  Tactic* cached = nullptr;                      // first in `order`
  double tuned_us = 0;                           // the mean of its entry's two times
  std::string lost_entry;                        // why an entry that covers this range cannot be used, if so
  bool is_stale = false;                         // that reason is a tactic that has changed or gone, and not a pin
  const CachedProblem* borrowed_from = nullptr;  // without `cached`: the variant whose winner is first in `order`
  std::vector<Tactic*> order;                    // without banned tactics
  std::vector<Tactic*> banned;
};

// Owns a problem's tactics. The problem, the target and the cache outlive it. Needs no live device.
class Selector {
 public:
  Selector(const Problem& problem, const Target& target, const SelectionOptions& options);

  // The range that holds `m`, which is at least 1.
  Ranking rank(int64_t m);

  // The ranking, filtered by the real M. Call Tactic::prepare on a candidate before executing it.
  Selection select(int64_t m);
  Selection select(const Ranking& ranking, int64_t m) const;

  // Where a call's tactic came from, when nothing before it in the order was refused for its operands.
  Source source_of(const Ranking& ranking, const Tactic& tactic) const;

 private:
  Tactic* named(std::string_view name);
  bool allows(const Tactic& tactic) const { return !options_.backend || tactic.backend() == *options_.backend; }
  PlannedTactic judge(Tactic& tactic, int64_t m) const;
  Tier rank_of(const Tactic& tactic) const;
  std::vector<Tactic*> order_by_model(MRange range) const;
  void apply_cache(Ranking& ranking, int64_t m);
  void borrow_winner(Ranking& ranking, int64_t m);

  const Problem& problem_;
  Target target_;
  SelectionOptions options_;
  Tactics tactics_;                                            // of the allowed backends
  Tactics discovered_;                                         // cached ones that only a live device had named
  std::vector<int64_t> cache_ends_;                            // the last M of each range with the same advice
  std::optional<std::vector<const CachedProblem*>> variants_;  // found at the first miss
  std::vector<int64_t> variant_ends_;
};

}  // namespace gs
