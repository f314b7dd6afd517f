#include "runtime/runner/selection.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "runtime/base/error.h"
#include "runtime/cache/cache.h"
#include "runtime/runner/epilogue_variants.h"

namespace gs {
namespace {

bool sizes_fit(const Problem& problem, int64_t m) {
  try {
    problem.check_m(m);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void add_range_ends(const Cache& cache, const CacheKey& key, std::vector<int64_t>& ends) {
  for (const Bucket& bucket : cache.ranges(key, Size::kOverflow - 1)) ends.push_back(bucket.m_max);
  std::ranges::sort(ends);
}

// Cuts the range, which holds `m`, at the nearest of `ends` on either side.
void narrow_to(const std::vector<int64_t>& ends, int64_t m, MRange& range) {
  const auto end = std::ranges::lower_bound(ends, m);
  if (end == ends.end()) return;
  range.m_max = std::min(range.m_max, *end);
  if (end != ends.begin()) range.m_min = std::max(range.m_min, end[-1] + 1);
}

// The cause that matters: the gate's before a planner's, since that tactic was otherwise fit, and then the commonest.
std::string main_refusal(const std::vector<const PlannedTactic*>& refused) {
  std::map<std::string_view, int> counts;
  for (const PlannedTactic* planned : refused) ++counts[planned->verdict.cause()];
  const auto weight = [&](const PlannedTactic* planned) {
    return std::pair(!planned->plan.launches().empty(), counts.at(planned->verdict.cause()));
  };
  const PlannedTactic& main = **std::ranges::max_element(refused, {}, weight);
  return fmt::format("{}: {}", main.tactic->name(), main.verdict.reason());
}

std::string explain_fallback(const Selection& selection, const Ranking& ranking) {
  std::vector<const PlannedTactic*> refused;
  for (const PlannedTactic& candidate : selection.rejected) {
    if (!selection.chain.empty() && candidate.tactic == ranking.cached) {
      return "the cached tactic was refused (" + main_refusal({&candidate}) + ")";
    }
    if (selection.chain.empty() || candidate.tactic->tier() < selection.chain.front().tactic->tier()) {
      refused.push_back(&candidate);
    }
  }
  if (selection.chain.empty() && refused.empty()) return "the allowed backends have no tactic for it on this device";
  if (refused.empty()) return "there is no faster kind of kernel for these formats on this device";
  return fmt::format("every {}tactic was refused ({})", selection.chain.empty() ? "" : "faster ",
                     main_refusal(refused));
}

}  // namespace

std::string_view source_name(Source source) {
  switch (source) {
    case Source::kCache: return "cache";
    case Source::kModel: return "model";
    case Source::kFallback: break;
  }
  return "fallback";
}

Selector::Selector(const Problem& problem, const Target& target, const SelectionOptions& options)
    : problem_(problem), target_(target), options_(options), tactics_(problem.tactics(target)) {
  std::erase_if(tactics_, [&](const auto& tactic) { return !allows(*tactic); });
  // Names break the model's ties, so that the order of a config changes nothing.
  std::sort(tactics_.begin(), tactics_.end(), [](const auto& a, const auto& b) { return a->name() < b->name(); });
  if (options.cache != nullptr) add_range_ends(*options.cache, CacheKey::of(target.device, problem.key()), cache_ends_);
}

PlannedTactic Selector::judge(Tactic& tactic, int64_t m) const {
  const Call call = planning_call(m, target_.device);
  PlannedTactic candidate{.tactic = &tactic};
  candidate.verdict = tactic.plan(call, candidate.plan);
  if (candidate.verdict) {
    ApprovedPlan approved;
    candidate.verdict = gate(candidate.plan, target_.device, call.workspace_bytes, approved);
  } else {
    candidate.plan = {};
  }
  return candidate;
}

// Only on Hopper are our kernels known to keep up with the vendor's. Elsewhere the estimates decide between them.
Tier Selector::rank_of(const Tactic& tactic) const {
  return tactic.tier() == Tier::kVendor && !target_.device.is_hopper() ? Tier::kNative : tactic.tier();
}

// Within a tier: those that take the range's last M by their time there, then those that only take its first.
std::vector<Tactic*> Selector::order_by_model(MRange range) const {
  if (!sizes_fit(problem_, range.m_max)) range.m_max = range.m_min;
  using Merit = std::tuple<Tier, int, double>;
  const auto merit_of = [&](Tactic& tactic) -> Merit {
    const auto takes = [&](int64_t m) {
      ApprovedPlan approved;
      return admit(tactic, planning_call(m, target_.device), target_.device, approved);
    };
    if (takes(range.m_max)) return {rank_of(tactic), 0, tactic.estimate_us(range.m_max)};
    if (takes(range.m_min)) return {rank_of(tactic), 1, tactic.estimate_us(range.m_min)};
    return {rank_of(tactic), 2, 0};
  };
  std::vector<std::pair<Merit, Tactic*>> ranked;
  ranked.reserve(tactics_.size());
  for (const auto& tactic : tactics_) ranked.emplace_back(merit_of(*tactic), tactic.get());
  std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<Tactic*> order;
  order.reserve(ranked.size());
  for (const auto& entry : ranked) order.push_back(entry.second);
  return order;
}

Tactic* Selector::named(std::string_view name) {
  for (const Tactics* list : {&tactics_, &discovered_}) {
    for (const auto& tactic : *list) {
      if (tactic->name() == name) return tactic.get();
    }
  }
  std::unique_ptr<Tactic> tactic = problem_.tactic_named(target_, name);
  return tactic && allows(*tactic) ? discovered_.emplace_back(std::move(tactic)).get() : nullptr;
}

void Selector::apply_cache(Ranking& ranking, int64_t m) {
  narrow_to(cache_ends_, m, ranking.range);
  const CacheAdvice advice = options_.cache->advise(CacheKey::of(target_.device, problem_.key()), m);
  const auto lose = [&](std::string reason) {
    if (ranking.lost_entry.empty()) ranking.lost_entry = std::move(reason);
  };

  if (advice.pin != nullptr && !advice.bans(advice.pin->tactic)) {
    ranking.cached = named(advice.pin->tactic);
    if (ranking.cached == nullptr) lose(fmt::format("the pinned tactic {} is not available", advice.pin->tactic));
    if (ranking.cached != nullptr && ranking.cached->is_unproven()) {
      lose(fmt::format("the pinned tactic {} serves only from an entry that verified it", advice.pin->tactic));
      ranking.cached = nullptr;
    }
  }
  for (const CacheEntry* entry : advice.entries) {
    if (ranking.cached != nullptr) break;
    if (options_.backend && entry->backend != backend_name(*options_.backend)) continue;
    Tactic* tactic = named(entry->tactic);
    if (tactic != nullptr && tactic->fingerprint() == entry->fingerprint) {
      ranking.cached = tactic;
      ranking.tuned_us = (entry->time_us + entry->isolated_us) / 2;
    } else {
      ranking.is_stale |= ranking.lost_entry.empty();
      lose(fmt::format("the cache entry is stale: {} {}", entry->tactic,
                       tactic == nullptr ? "no longer exists" : "has changed since it was verified"));
    }
  }

  std::erase_if(ranking.order, [&](Tactic* tactic) {
    const bool banned = advice.bans(tactic->name());
    if (banned) ranking.banned.push_back(tactic);
    return banned || tactic == ranking.cached;
  });
  if (ranking.cached != nullptr) ranking.order.insert(ranking.order.begin(), ranking.cached);
}

// Only a tactic that the cost model could have chosen: it has not been verified on this problem.
void Selector::borrow_winner(Ranking& ranking, int64_t m) {
  const Cache& cache = *options_.cache;
  if (!variants_) {
    variants_ = epilogue_variants(cache, CacheKey::of(target_.device, problem_.key()));
    for (const CachedProblem* variant : *variants_) add_range_ends(cache, variant->key, variant_ends_);
  }
  narrow_to(variant_ends_, m, ranking.range);
  for (const CachedProblem* variant : *variants_) {
    for (const CacheEntry* entry : cache.advise(variant->key, m).entries) {
      const auto winner = std::ranges::find(ranking.order, entry->tactic, &Tactic::name);
      if (winner == ranking.order.end() || (*winner)->tier() != Tier::kNative ||
          (*winner)->fingerprint() != entry->fingerprint)
        continue;
      std::rotate(ranking.order.begin(), winner, winner + 1);
      ranking.borrowed_from = variant;
      return;
    }
  }
}

Ranking Selector::rank(int64_t m) {
  Ranking ranking;
  ranking.range = untuned_range(m);
  ranking.order = order_by_model(ranking.range);
  if (options_.cache != nullptr) apply_cache(ranking, m);
  if (options_.cache != nullptr && ranking.cached == nullptr) borrow_winner(ranking, m);
  return ranking;
}

Selection Selector::select(int64_t m) { return select(rank(m), m); }

Selection Selector::select(const Ranking& ranking, int64_t m) const {
  Selection selection;
  selection.chain.reserve(ranking.order.size());
  selection.rejected.reserve(ranking.order.size() + ranking.banned.size());
  for (Tactic* tactic : ranking.order) {
    const PlannedTactic candidate = judge(*tactic, m);
    (candidate.verdict ? selection.chain : selection.rejected).push_back(candidate);
  }
  for (Tactic* tactic : ranking.banned) {
    selection.rejected.push_back({.tactic = tactic, .verdict = Verdict::refuse("the cache bans it")});
  }
  if (!selection.chain.empty()) selection.source = source_of(ranking, *selection.chain.front().tactic);
  if (selection.source == Source::kFallback) selection.reason = explain_fallback(selection, ranking);
  return selection;
}

Source Selector::source_of(const Ranking& ranking, const Tactic& tactic) const {
  if (ranking.cached != nullptr) return &tactic == ranking.cached ? Source::kCache : Source::kFallback;
  const bool asked_for = options_.backend == Backend::kCublasLt;
  return rank_of(tactic) == Tier::kNative || asked_for ? Source::kModel : Source::kFallback;
}

}  // namespace gs
