#include "tools/tuning/tasks.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "runtime/runner/epilogue_variants.h"

namespace gs {
namespace {

bool is_fresh(const CacheEntry& entry, TacticIndex& tactics) {
  const Tactic* tactic = entry.tactic.empty() ? nullptr : tactics.find(entry.tactic);
  return tactic != nullptr && tactic->fingerprint() == entry.fingerprint;
}

std::vector<std::string> banned_within(const Cache& cache, const CacheKey& key, const Bucket& bucket) {
  std::vector<std::string> banned;
  for (const Bucket& range : cache.ranges(key, bucket.m_max)) {
    if (!range.overlaps(bucket)) continue;
    for (const std::string_view tactic : cache.advise(key, range.m_max).banned) banned.emplace_back(tactic);
  }
  return banned;
}

// Under a budget a quick entry will do, or each rerun would spend its time on the same buckets.
bool searched_enough(const CacheEntry& entry, const WorkItem& item, const TuningOptions& options) {
  if (options.mode == TuningOptions::kOnlyMissing) return true;
  for (const Effort effort : {Effort::kQuick, Effort::kNormal, Effort::kExhaustive}) {
    const bool is_enough = effort >= options.effort || options.budget_s;
    if (!is_enough) continue;
    if (entry.search == describe_search(*item.problem, options, effort)) return true;
    if (is_variant(item) && entry.search == describe_search(*item.problem, options, effort, /*is_brief=*/true))
      return true;
  }
  return false;
}

BucketTask plan_bucket(const Cache& cache, const CacheKey& key, TacticIndex& tactics, const WorkItem& item,
                       const Bucket& bucket, const TuningOptions& options) {
  BucketTask task = {.bucket = bucket, .banned = banned_within(cache, key, bucket)};
  const auto is_banned = [&](const std::string& tactic) {
    return std::find(task.banned.begin(), task.banned.end(), tactic) != task.banned.end();
  };
  const CacheAdvice advice = cache.advise(key, bucket.m_max);
  if (advice.pin != nullptr && advice.pin->bucket.covers(bucket) && !is_banned(advice.pin->tactic)) {
    task.kind = BucketTask::kTimePin;
    task.tactic = advice.pin->tactic;
  } else if (!advice.entries.empty()) {
    task.tactic = advice.entries.front()->tactic;
  }
  for (const CacheEntry* entry : advice.entries) {
    if (entry->bucket.m_max != bucket.m_max || !entry->bucket.covers(bucket) || is_banned(entry->tactic)) continue;
    if (!is_fresh(*entry, tactics)) {
      task.entry = *entry;
      continue;
    }
    const bool answers =
        task.kind == BucketTask::kTimePin ? entry->tactic == task.tactic : searched_enough(*entry, item, options);
    if (answers && options.mode != TuningOptions::kRetune) return {BucketTask::kKeep, bucket, entry->tactic, *entry};
  }
  return task;
}

// So that a pin is verified for all that it serves, and nothing else is searched there.
std::vector<Bucket> cut_at_pins(Bucket rest, const CachedProblem* cached) {
  std::vector<Bucket> parts;
  if (cached == nullptr) return {rest};
  for (const TacticRule& pin : cached->pins) {
    for (const int64_t end : {pin.bucket.m_min - 1, pin.bucket.m_max}) {
      if (end < rest.m_min || end >= rest.m_max) continue;
      parts.push_back({rest.m_min, end});
      rest.m_min = end + 1;
    }
  }
  parts.push_back(rest);
  return parts;
}

std::vector<BucketTask> plan_revalidation(const Cache& cache, const CacheKey& key, TacticIndex& tactics) {
  std::vector<BucketTask> tasks;
  const CachedProblem* cached = cache.find(key);
  if (cached == nullptr) return tasks;
  for (const CacheEntry& entry : cached->entries) {
    const std::vector<const CacheEntry*> usable = cache.advise(key, entry.bucket.m_max).entries;
    if (std::find(usable.begin(), usable.end(), &entry) == usable.end()) continue;
    const auto kind = is_fresh(entry, tactics) ? BucketTask::kKeep : BucketTask::kRevalidate;
    tasks.push_back({kind, entry.bucket, entry.tactic, entry, banned_within(cache, key, entry.bucket)});
  }
  return tasks;
}

}  // namespace

std::vector<BucketTask> plan_tasks(const Cache& cache, TacticIndex& tactics, const WorkItem& item,
                                   const TuningOptions& options) {
  const CacheKey key = CacheKey::of(tactics.device(), tactics.problem().key());
  if (options.mode == TuningOptions::kRevalidate) return plan_revalidation(cache, key, tactics);
  std::vector<BucketTask> tasks;
  const CachedProblem* cached = cache.find(key);
  for (const Bucket& bucket : item.buckets()) {
    for (const Bucket& part : cut_at_pins(bucket, cached))
      tasks.push_back(plan_bucket(cache, key, tactics, item, part, options));
  }
  return tasks;
}

std::string describe_search(const Problem& problem, const TuningOptions& options, Effort effort, bool is_brief) {
  std::vector<std::string> parts;
  if (options.filter.backend) parts.push_back("backend=" + std::string(backend_name(*options.filter.backend)));
  for (const std::string& pattern : options.filter.patterns) parts.push_back("tactic=" + pattern);
  parts.insert(parts.end(), options.limits.begin(), options.limits.end());
  for (const auto& [name, value] : problem.traffic()) parts.push_back(name + "=" + to_text(value));
  if (effort != Effort::kNormal) parts.push_back("effort=" + std::string(effort_name(effort)));
  if (is_brief) parts.emplace_back("start=variant");
  return join(parts, " ");
}

std::vector<const CacheEntry*> entries_of_variants(const Cache& cache, TacticIndex& tactics, int64_t m) {
  std::vector<const CacheEntry*> entries;
  for (const CachedProblem* variant :
       epilogue_variants(cache, CacheKey::of(tactics.device(), tactics.problem().key()))) {
    for (const CacheEntry* entry : cache.advise(variant->key, m).entries) {
      if (is_fresh(*entry, tactics)) entries.push_back(entry);
    }
  }
  return entries;
}

}  // namespace gs
