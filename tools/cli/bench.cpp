#include <fmt/core.h>

#include "runtime/runner/selection.h"
#include "tools/cli/commands.h"
#include "tools/cli/early_end.h"
#include "tools/options/cache_option.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/options/work_options.h"
#include "tools/report/bench_summary.h"
#include "tools/report/progress.h"
#include "tools/report/results.h"
#include "tools/tuning/benchmark.h"
#include "tools/tuning/tasks.h"

namespace gs {
namespace {

class BenchRun {
 public:
  BenchRun(const Arguments& arguments, Profiler& profiler, const Target& target, int64_t cases)
      : profiler_(profiler),
        target_(target),
        filter_(read_tactic_filter(arguments)),
        cache_(arguments, target.device),
        compares_(!arguments.has("no-cublaslt")),
        timing_level_(arguments.has("no-isolated") ? TimingLevel::kPublishOverlapped : TimingLevel::kPublish),
        cool_down_(target.device),
        progress_(cases),
        summary_(target.device) {}

  void bench(const WorkItem& item, const std::string& label) {
    Selector selector(*item.problem, target_, {cache_.get(), filter_.backend});
    Baseline baseline(*item.problem, target_);
    for (const int64_t m : item.m) {
      try {
        bench_at(item, label, m, selector, compares_ ? &baseline : nullptr);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kDeviceLost) throw;
        complain(fmt::format("{}: {}", describe_case(item, m), error.what()));
      }
      progress_.advance(fmt::format("{} M={}", label, m));
    }
  }

  void require_a_result() {
    if (summary_.empty() && !failed_) complain(kNoTacticMatches);
  }

  int finish(bool as_json) {
    progress_.clear();
    if (as_json) {
      summary_.print_json();
    } else {
      summary_.print();
    }
    return failed_ ? kExitJobFailed : kExitSuccess;
  }

 private:
  bool is_by_pattern() const { return !filter_.patterns.empty(); }

  void complain(const std::string& message) {
    progress_.clear();
    print_error(message);
    failed_ = true;
  }

  void bench_at(const WorkItem& item, const std::string& label, int64_t m, Selector& selector, Baseline* baseline) {
    const Ranking ranking = selector.rank(m);
    const Selection selection = selector.select(ranking, m);
    std::vector<Candidate> candidates;
    for (const PlannedTactic& planned : selection.chain) {
      if (!is_by_pattern() && !candidates.empty()) break;
      if (!filter_.allows(*planned.tactic)) continue;
      candidates.push_back(make_candidate(*planned.tactic, planned.plan, m));
    }
    if (candidates.empty() && is_by_pattern()) return;
    if (candidates.empty()) fail(ErrorKind::kNoTactic, "nothing can run: {}", selection.reason);

    const BenchResult result =
        bench_case(profiler_, {*item.problem, m}, candidates, timing_level_, baseline, cool_down_);
    progress_.clear();
    for (const std::string& reason : {ranking.lost_entry, is_by_pattern() ? "" : selection.reason}) {
      if (!reason.empty()) print_warning(fmt::format("{}: {}", describe_case(item, m), reason));
    }
    warn_of_baseline_failures(item, result.baseline_failures);
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (result.trials[i].passed()) {
        const Source source = selector.source_of(ranking, *candidates[i].tactic);
        summary_.add(item, label, candidates[i], result.trials[i], is_by_pattern() ? "pattern" : source_name(source),
                     result.cublaslt_us);
      } else {
        print_failure(item, result.trials[i]);
        failed_ = true;
      }
    }
  }

  Profiler& profiler_;
  Target target_;
  TacticFilter filter_;
  CacheOption cache_;
  bool compares_;
  TimingLevel timing_level_;
  CoolDown cool_down_;
  Progress progress_;
  BenchSummary summary_;
  bool failed_ = false;
};

int run_bench(const Arguments& arguments) {
  const Elapsed elapsed;
  Workload workload = read_work(arguments);
  std::erase_if(workload.items, is_variant);
  const DeviceRequest request = read_device_request(arguments, DeviceNeed::kLive);
  const auto profiler = start_profiler(arguments, request);
  const SelectedDevice device(request);
  profiler->wait_until_ready();

  int64_t cases = 0;
  for (const WorkItem& item : workload.items) cases += std::ssize(item.m);
  BenchRun run(arguments, *profiler, device.target(), cases);
  const std::vector<std::string> labels = distinct_labels(workload.items);
  const auto bench_all = [&] {
    for (size_t i = 0; i < labels.size(); ++i) run.bench(workload.items[i], labels[i]);
    run.require_a_result();
  };
  const auto early_end = status_of_early_end(bench_all, "These are the cases that were finished.");
  const int status = run.finish(arguments.has("json"));
  if (arguments.has("verbose")) note_time_spent(profiler->spent(), elapsed.seconds());
  if (!early_end) workload.throw_if_short();
  return early_end.value_or(status);
}

}  // namespace

Command bench_command() {
  const Options own = {cache_option(),
                       no_cublaslt_option(),
                       {.name = "no-isolated", .help = "Time only launches that may overlap"},
                       timeout_option(),
                       verbose_option("Say where the time went"),
                       json_option()};
  return {"bench", "Verify and time what the runner would choose, or every match of --tactic",
          own + device_options() + work_options(), run_bench};
}

}  // namespace gs
