#include "tools/tuning/tuner.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/runner/epilogue_variants.h"

namespace gs {
namespace {

// Removes the candidates of these names, and counts them under `cause`.
template <class Names>
void exclude(CandidateList& list, const Names& names, const char* cause) {
  std::erase_if(list.accepted, [&](const Candidate& candidate) {
    const std::string& name = candidate.tactic->name();
    if (std::find(names.begin(), names.end(), name) == names.end()) return false;
    list.rejections.add({.cause = cause, .count = 1, .example = fmt::format("{}: {}", cause, name)});
    return true;
  });
}

CacheEntry entry_from(const Bucket& bucket, const SearchResult& result, Rejections rejections) {
  CacheEntry entry = {.bucket = bucket};
  for (const Measured& measured : result.measured) {
    const Trial& trial = measured.trial;
    const std::string cause(outcome_name(trial.outcome));
    if (trial.passed()) {
      ++entry.candidates;
    } else if (trial.failed()) {
      entry.failures.push_back({trial.tactic, cause, fmt::format("at M={}, {}", trial.m, trial.reason)});
    } else {
      rejections.add({cause, 1, fmt::format("{} was {}: {}", trial.tactic, cause, trial.reason)});
    }
  }
  entry.rejections = rejections.by_cause();
  if (result.winner == nullptr) return entry;
  entry.tactic = result.winner->name();
  entry.backend = backend_name(result.winner->backend());
  entry.fingerprint = result.winner->fingerprint();
  entry.time_us = result.timing.time_us;
  entry.isolated_us = result.timing.isolated_us;
  entry.cublaslt_us = result.cublaslt_us;
  return entry;
}

// The search that chose the winner is still the old one.
void keep_record_of_search(const CacheEntry& stale, CacheEntry& renewed) {
  renewed.candidates = stale.candidates;
  renewed.search = stale.search;
  renewed.rejections = stale.rejections;
  renewed.failures.insert(renewed.failures.end(), stale.failures.begin(), stale.failures.end());
  renewed.unknown = stale.unknown;
}

std::string why_unserved(const BucketTask& task, const SearchResult& result) {
  if (task.kind == BucketTask::kTimePin) return fmt::format("the pinned tactic {} did not pass; unpin it", task.tactic);
  if (task.kind == BucketTask::kRevalidate) {
    if (result.measured.empty()) return fmt::format("the pinned tactic {} is gone or refused; unpin it", task.tactic);
    return fmt::format("{} did not pass; tune without --revalidate to search again", task.tactic);
  }
  return result.measured.empty() ? "nothing can run: no tactic was accepted" : "nothing can run: no tactic passed";
}

}  // namespace

struct Tuner::ProblemState {
  const WorkItem& item;
  History& history;
  TacticIndex tactics;
  Baseline baseline;
  CachedProblem unsaved;
  std::string main_loop = sort_key(without_epilogue(unsaved.key.problem));
};

Tuner::Tuner(Profiler& profiler, const Target& target, CacheWriter& writer, TuningOptions options)
    : profiler_(profiler), target_(target), writer_(writer), options_(std::move(options)), budget_(options_.budget_s) {}

int64_t Tuner::expect(const WorkItem& item) {
  // A layer of the same shape as an earlier one will find that one's entries.
  const bool is_repeat =
      !expected_.emplace(item.problem->key().describe() + item.problem->traffic().describe(), item.m).second;
  if (is_repeat && options_.mode != TuningOptions::kRetune) return 0;
  int64_t count = options_.mode == TuningOptions::kRevalidate ? 0 : std::ssize(item.m);
  if (writer_.cache().find(CacheKey::of(target_.device, item.problem->key())) != nullptr) {
    TacticIndex tactics(*item.problem, target_);
    const std::vector<BucketTask> tasks = plan_tasks(writer_.cache(), tactics, item, options_);
    count = std::count_if(tasks.begin(), tasks.end(), [](const auto& task) { return task.kind != BucketTask::kKeep; });
  }
  budget_.expect(count);
  return count;
}

std::vector<Bucket> Tuner::passes() const {
  constexpr int64_t kMostDecodeTokens = 32;
  constexpr int64_t kMostBatchTokens = 512;
  if (!options_.budget_s) return {Bucket()};
  return {{1, kMostDecodeTokens}, {kMostDecodeTokens + 1, kMostBatchTokens}, {.m_min = kMostBatchTokens + 1}};
}

void Tuner::tune(const WorkItem& item, const Bucket& pass, const std::string& model, const Observer& observe) {
  const Problem& problem = *item.problem;
  const CacheKey key = CacheKey::of(target_.device, problem.key());
  ProblemState state = {item, histories_[&item], {problem, target_}, {problem, target_}, {key, problem.fields()}};
  if (!is_variant(item)) state.unsaved.uses = {{model, item.name, item.count}};
  const auto save = [&] {
    if (!state.unsaved.entries.empty() || writer_.cache().find(key) != nullptr) writer_.save(std::move(state.unsaved));
  };
  try {
    for (const BucketTask& task : plan_tasks(writer_.cache(), state.tactics, item, options_)) {
      if (pass.holds(task.bucket.m_max)) observe(run_task(state, task));
    }
  } catch (...) {
    save();
    throw;
  }
  save();
}

BucketReport Tuner::run_task(ProblemState& state, const BucketTask& task) {
  if (task.kind == BucketTask::kKeep) return {.status = BucketReport::kKept, .entry = task.entry.value()};
  BucketReport report = {.status = BucketReport::kOutOfTime, .entry = {.bucket = task.bucket}};
  if (!budget_.spent()) {
    const Effort effort = budget_.affordable(options_.effort);
    const Elapsed elapsed;
    try {
      report = search_bucket(state, task, effort);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kDeviceLost) throw;
      report.status = BucketReport::kUnserved;
      report.note = error.what();
    }
    budget_.finished_bucket(effort, elapsed.seconds());
  }
  report.was_stale = task.entry.has_value();
  return report;
}

SearchRequest Tuner::search_request(ProblemState& state, const BucketTask& task, Effort effort) {
  SearchRequest request = {task.bucket, effort, task.tactic, state.history.last_finalists,
                           options_.compare_with_cublaslt ? &state.baseline : nullptr};
  if (task.kind != BucketTask::kSearch) return request;
  const int64_t m = task.bucket.m_max;
  for (const CacheEntry* entry : entries_of_variants(writer_.cache(), state.tactics, m)) {
    if (request.incumbent.empty()) request.incumbent = entry->tactic;
    request.hints.push_back(entry->tactic);
    request.is_brief |= is_variant(state.item) && entry->bucket.m_max == m && effort != Effort::kExhaustive;
  }
  const std::vector<std::string>& finalists = finalists_[{state.main_loop, m}];
  request.hints.insert(request.hints.end(), finalists.begin(), finalists.end());
  return request;
}

CandidateList Tuner::candidates_for(ProblemState& state, const BucketTask& task, const SearchRequest& request) {
  CandidateQuery query = {.bucket = task.bucket, .filter = options_.filter};
  if (task.kind == BucketTask::kSearch) {
    query.also = discover_allowed(profiler_, {state.tactics.problem(), task.bucket.m_max}, options_.filter);
    if (options_.filter.patterns.empty())
      query.also.resize(
          std::min(query.also.size(), vendor_algorithms_at(request.is_brief ? Effort::kQuick : request.effort)));
  } else {
    query.filter = {.patterns = {task.tactic}};
  }
  if (!request.incumbent.empty()) query.also.push_back(request.incumbent);
  CandidateList found = find_candidates(state.tactics, query);
  exclude(found, task.banned, "banned in the cache");
  if (task.kind == BucketTask::kSearch) exclude(found, state.history.failed, "failed at another M");
  return found;
}

BucketReport Tuner::search_bucket(ProblemState& state, BucketTask task, Effort effort) {
  const Problem& problem = state.tactics.problem();
  BucketReport report = {.entry = {.bucket = task.bucket}};
  SearchRequest request = search_request(state, task, effort);
  CandidateList found = candidates_for(state, task, request);
  const bool may_be_replaced = task.kind == BucketTask::kRevalidate && !task.entry.value().is_of_pin();
  if (found.accepted.empty() && (task.kind == BucketTask::kTimePin || may_be_replaced)) {
    if (task.kind == BucketTask::kTimePin)
      report.note =
          fmt::format("the pinned tactic {} is unknown or refused here, so the others were searched", task.tactic);
    task.kind = BucketTask::kSearch;
    task.tactic.clear();
    request = search_request(state, task, effort);
    found = candidates_for(state, task, request);
  }
  if (found.accepted.empty() && task.kind == BucketTask::kSearch && !options_.filter.patterns.empty()) {
    report.status = BucketReport::kNoMatch;
    report.entry.rejections = found.rejections.by_cause();
    return report;
  }

  const auto is_incumbent = [&](const Candidate& candidate) { return candidate.tactic->name() == task.tactic; };
  const bool is_filtered = options_.filter.backend || !options_.filter.patterns.empty();
  if (is_filtered && report.note.empty() && !task.tactic.empty() && std::ranges::none_of(found.accepted, is_incumbent))
    report.note =
        fmt::format("the cached winner {} cannot compete under these flags, and loses its place", task.tactic);

  SearchResult result = search(profiler_, problem, std::move(found.accepted), request);
  report.entry = entry_from(task.bucket, result, std::move(found.rejections));
  report.entry.floor_us = floor_us(problem.work(task.bucket.m_max), target_.device);
  report.entry.search = describe_search(problem, options_, effort, request.is_brief);
  for (const CachedFailure& failure : report.entry.failures) state.history.failed.insert(failure.tactic);
  if (task.kind == BucketTask::kTimePin) {
    report.status = BucketReport::kPinned;
    report.entry.search = kPinnedSearch;
  } else if (task.kind == BucketTask::kRevalidate) {
    report.status = BucketReport::kRevalidated;
    keep_record_of_search(task.entry.value(), report.entry);
  }
  if (result.winner == nullptr) {
    report.status = BucketReport::kUnserved;
    report.note = why_unserved(task, result);
  }
  if (task.kind == BucketTask::kSearch) finalists_[{state.main_loop, task.bucket.m_max}] = result.finalists;
  state.history.last_finalists = std::move(result.finalists);
  state.unsaved.entries.push_back(report.entry);
  report.measured = std::move(result.measured);
  report.baseline_failures = std::move(result.baseline_failures);
  return report;
}

}  // namespace gs
