#include "tools/tuning/tuner.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/base/error.h"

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
    return fmt::format("{} {}; tune without --revalidate to search again", task.tactic,
                       result.measured.empty() ? "no longer exists or is refused" : "did not pass");
  }
  return result.measured.empty() ? "nothing can run: no tactic was accepted" : "nothing can run: no tactic passed";
}

}  // namespace

struct Tuner::ProblemState {
  TacticIndex tactics;
  Baseline baseline;
  CachedProblem unsaved;
  std::set<std::string> failed = {};
  std::vector<std::string> last_finalists = {};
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
    const std::vector<BucketTask> tasks = plan_tasks(writer_.cache(), tactics, item.buckets(), options_);
    count = std::count_if(tasks.begin(), tasks.end(), [](const auto& task) { return task.kind != BucketTask::kKeep; });
  }
  budget_.expect(count);
  return count;
}

void Tuner::tune(const WorkItem& item, const std::string& model, const Observer& observe) {
  const Problem& problem = *item.problem;
  const CacheKey key = CacheKey::of(target_.device, problem.key());
  ProblemState state = {
      {problem, target_}, {problem, target_}, {key, problem.fields(), {{model, item.name, item.count}}}};
  const auto save = [&] {
    if (!state.unsaved.entries.empty() || writer_.cache().find(key) != nullptr) writer_.save(std::move(state.unsaved));
  };
  try {
    for (const BucketTask& task : plan_tasks(writer_.cache(), state.tactics, item.buckets(), options_)) {
      observe(run_task(state, task));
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

CandidateList Tuner::candidates_for(ProblemState& state, const BucketTask& task, Effort effort) {
  CandidateQuery request = {.bucket = task.bucket, .filter = options_.filter};
  if (task.kind == BucketTask::kSearch) {
    request.also = discover_allowed(profiler_, {state.tactics.problem(), task.bucket.m_max}, options_.filter);
    if (options_.filter.patterns.empty())
      request.also.resize(std::min(request.also.size(), vendor_algorithms_at(effort)));
  } else {
    request.filter = {.patterns = {task.tactic}};
  }
  if (!task.tactic.empty()) request.also.push_back(task.tactic);
  CandidateList found = find_candidates(state.tactics, request);
  exclude(found, task.banned, "banned in the cache");
  if (task.kind == BucketTask::kSearch) exclude(found, state.failed, "failed at another M");
  return found;
}

BucketReport Tuner::search_bucket(ProblemState& state, BucketTask task, Effort effort) {
  const Problem& problem = state.tactics.problem();
  BucketReport report = {.entry = {.bucket = task.bucket}};
  CandidateList found = candidates_for(state, task, effort);
  if (found.accepted.empty() && task.kind == BucketTask::kTimePin) {
    report.note =
        fmt::format("the pinned tactic {} is unknown or refused here, so the others were searched", task.tactic);
    task.kind = BucketTask::kSearch;
    found = candidates_for(state, task, effort);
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

  SearchResult result = search(profiler_, problem, std::move(found.accepted),
                               {task.bucket, effort, task.tactic, state.last_finalists,
                                options_.compare_with_cublaslt ? &state.baseline : nullptr});
  report.entry = entry_from(task.bucket, result, std::move(found.rejections));
  report.entry.floor_us = floor_us(problem.work(task.bucket.m_max), target_.device);
  report.entry.search = describe_search(problem, options_, effort);
  for (const CachedFailure& failure : report.entry.failures) state.failed.insert(failure.tactic);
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
  state.last_finalists = std::move(result.finalists);
  state.unsaved.entries.push_back(report.entry);
  report.measured = std::move(result.measured);
  report.baseline_failures = std::move(result.baseline_failures);
  return report;
}

}  // namespace gs
