#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <mutex>

#include "tools/cli/commands.h"
#include "tools/cli/early_end.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/options/work_options.h"
#include "tools/report/check_summary.h"
#include "tools/report/progress.h"
#include "tools/report/results.h"

namespace gs {
namespace {

constexpr int64_t kMostJobs = 64;

// The cases, shared out among threads that each drive one worker.
class CheckRun {
 public:
  CheckRun(std::vector<CheckedCase>& cases, const Target& target, CheckOptions options)
      : cases_(cases), target_(target), options_(std::move(options)), progress_(std::ssize(cases)) {}

  void work_with(Profiler& profiler) {
    std::optional<TacticIndex> tactics;
    for (size_t next = next_case_++; next < cases_.size(); next = next_case_++) {
      CheckedCase& checked = cases_[next];
      const Problem& problem = *checked.item->problem;
      if (!tactics || &tactics->problem() != &problem) tactics.emplace(problem, target_);
      try {
        checked.result = check_case(profiler, *tactics, checked.m, options_);
        if (options_.filter.patterns.empty() && !ran_any(checked)) checked.error = "nothing can run";
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kDeviceLost) throw;
        checked.error = error.what();
      }
      checked.finished = true;
      report(checked);
    }
  }

  int finish() {
    progress_.clear();
    if (!failed_ && std::none_of(cases_.begin(), cases_.end(), ran_any)) {
      print_error(kNoTacticMatches);
      failed_ = true;
    }
    return failed_ ? kExitJobFailed : kExitSuccess;
  }

 private:
  static bool ran_any(const CheckedCase& checked) {
    return std::any_of(checked.result.tactics.begin(), checked.result.tactics.end(),
                       [](const Checked& tactic) { return tactic.trial.outcome != Outcome::kIneligible; });
  }

  void report(const CheckedCase& checked) {
    const std::scoped_lock lock(printing_);
    progress_.clear();
    for (const Checked& tactic : checked.result.tactics) {
      if (tactic.trial.failed()) print_failure(*checked.item, tactic.trial);
      failed_ |= tactic.trial.failed();
    }
    if (!checked.error.empty()) {
      print_error(fmt::format("{}: {}", describe_case(*checked.item, checked.m), checked.error));
      failed_ = true;
    }
    progress_.advance(fmt::format("{} M={}", checked.item->label(), checked.m));
  }

  std::vector<CheckedCase>& cases_;
  Target target_;
  CheckOptions options_;
  std::atomic<size_t> next_case_ = 0;
  std::mutex printing_;
  Progress progress_;
  bool failed_ = false;
};

int run_check(const Arguments& arguments) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  CheckOptions options = {.sample = arguments.integer("sample", 1, kLargest),
                          .seed = static_cast<uint64_t>(arguments.integer("seed", 0, kLargest).value_or(0))};
  const int64_t jobs = arguments.integer("jobs", 1, kMostJobs).value_or(1);
  const Workload workload = read_work(arguments);
  std::vector<CheckedCase> cases;
  for (const WorkItem& item : workload.items) {
    for (const int64_t m : item.m) cases.push_back({&item, m});
  }

  const DeviceRequest request = read_device_request(arguments, DeviceNeed::kLive);
  std::vector<std::unique_ptr<IsolatedProfiler>> profilers(std::min<size_t>(jobs, cases.size()));
  for (auto& profiler : profilers) profiler = start_profiler(arguments, request);
  const SelectedDevice device(request);
  profilers.front()->wait_until_ready();

  options.filter = read_tactic_filter(arguments);
  CheckRun run(cases, device.target(), options);
  std::vector<std::future<void>> threads;
  threads.reserve(profilers.size());
  for (auto& profiler : profilers) {
    // A worker dies with the thread that started it, so each thread ends its own.
    threads.push_back(std::async(std::launch::async, [&] { run.work_with(*std::exchange(profiler, nullptr)); }));
  }
  const auto wait_for_all = [&] {
    for (auto& thread : threads) thread.wait();
    for (auto& thread : threads) thread.get();
  };
  const auto early_end = status_of_early_end(wait_for_all, "These are the cases that were finished.");
  const int status = early_end ? *early_end : run.finish();
  std::erase_if(cases, [](const CheckedCase& checked) { return !checked.finished; });
  if (arguments.has("json")) {
    print_check_json(cases, device.target());
  } else {
    print_check_summary(cases, device.target(), arguments.has("all"));
  }
  if (!early_end) workload.throw_if_short();
  return status;
}

}  // namespace

Command check_command() {
  const Options own = {
      {"sample", "N", "Verify at most N tactics of each kernel, drawn anew for each problem and M"},
      {"seed", "N", "For --sample; default 0"},
      {"jobs", "N", "Workers to run at once; default 1", 'j'},
      {.name = "all", .help = "List every verified tactic and every kernel that was not exercised"},
      timeout_option(),
      json_option(),
  };
  return {"check", "Verify every accepted tactic against the reference", own + device_options() + work_options(),
          run_check};
}

}  // namespace gs
