#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/json.h"
#include "runtime/runner/selection.h"
#include "tools/cli/cache_option.h"
#include "tools/cli/common_options.h"
#include "tools/cli/progress.h"
#include "tools/cli/results.h"
#include "tools/cli/site.h"
#include "tools/cli/work_options.h"
#include "tools/tuning/benchmark.h"

namespace gs {
namespace {

class BenchRun {
 public:
  BenchRun(const Arguments& arguments, Lab& lab, const Site& site, int64_t cases)
      : lab_(lab),
        site_(site),
        cache_(arguments, site.device()),
        compares_(!arguments.has("no-cublaslt")),
        precision_(arguments.has("no-isolated") ? Precision::kPublishOverlapped : Precision::kPublish),
        cool_down_(site.device()),
        progress_(cases) {}

  void bench(const WorkItem& item, const std::string& label) {
    Selector selector(*item.problem, site_.target(), {cache_.get(), site_.filter().backend});
    Baseline baseline(*item.problem, site_.target());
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
    if (rows_.empty() && !failed_) complain(kNoTacticMatches);
  }

  int finish(bool as_json) {
    progress_.clear();
    if (as_json) {
      print_json(rows_);
    } else {
      table_.print("Verified and timed on " + site_.title());
    }
    return failed_ ? kExitJobFailed : kExitSuccess;
  }

 private:
  bool is_by_pattern() const { return !site_.filter().patterns.empty(); }

  void complain(const std::string& message) {
    progress_.clear();
    print_error(message);
    failed_ = true;
  }

  void bench_at(const WorkItem& item, const std::string& label, int64_t m, Selector& selector, Baseline* baseline) {
    const Ranking ranking = selector.rank(m);
    const Selection selection = selector.select(ranking, m);
    std::vector<Prospect> prospects;
    for (const Candidate& candidate : selection.chain) {
      if (!is_by_pattern() && !prospects.empty()) break;
      if (!site_.filter().allows(*candidate.tactic)) continue;
      prospects.push_back(make_prospect(*candidate.tactic, candidate.plan, m));
    }
    if (prospects.empty() && is_by_pattern()) return;
    if (prospects.empty()) fail(ErrorKind::kNoTactic, "nothing can run: {}", selection.reason);

    const BenchResult result = bench_case(lab_, {*item.problem, m}, prospects, precision_, baseline, cool_down_);
    progress_.clear();
    for (const std::string& reason : {ranking.lost_entry, is_by_pattern() ? "" : selection.reason}) {
      if (!reason.empty()) print_warning(fmt::format("{}: {}", describe_case(item, m), reason));
    }
    warn_of_baseline_failures(item, result.baseline_failures);
    for (size_t i = 0; i < prospects.size(); ++i) {
      if (result.trials[i].passed()) {
        const Source source = selector.source_of(ranking, *prospects[i].tactic);
        add_row(item, label, prospects[i], result.trials[i], is_by_pattern() ? "pattern" : source_name(source),
                result.cublaslt_us);
      } else {
        print_failure(item, result.trials[i]);
        failed_ = true;
      }
    }
  }

  void add_row(const WorkItem& item, const std::string& label, const Prospect& prospect, const Trial& trial,
               std::string_view source, std::optional<double> cublaslt_us) {
    const double floor = floor_us(item.problem->work(trial.m), site_.device());
    const Timing& timing = trial.timing;
    table_.add({label, std::to_string(trial.m), timing.time_us, timing.isolated_us, floor, cublaslt_us,
                std::string(source), trial.tactic});
    rows_.push_back({{"problem", json_from_fields(item.fields_at(trial.m))},
                     {"device", site_.device().name},
                     {"tactic", trial.tactic},
                     {"backend", backend_name(prospect.tactic->backend())},
                     {"source", source},
                     {"time_us", timing.time_us},
                     {"isolated_us", precision_ == Precision::kPublish ? Json(timing.isolated_us) : Json()},
                     {"floor_us", floor},
                     {"cublaslt_us", cublaslt_us ? Json(*cublaslt_us) : Json()},
                     {"estimate_us", prospect.estimate_us}});
  }

  Lab& lab_;
  const Site& site_;
  CacheOption cache_;
  bool compares_;
  Precision precision_;
  CoolDown cool_down_;
  Progress progress_;
  TimingTable table_{"source"};
  Json rows_ = Json::array();
  bool failed_ = false;
};

int run_bench(const Arguments& arguments) {
  const Elapsed elapsed;
  const Workload workload = read_work(arguments);
  const DeviceRequest device = read_device_request(arguments, DeviceNeed::kLive);
  const auto lab = start_lab(arguments, device);
  const Site site(arguments, device);
  lab->wait_until_ready();

  int64_t cases = 0;
  for (const WorkItem& item : workload.items) cases += std::ssize(item.m);
  BenchRun run(arguments, *lab, site, cases);
  const std::vector<std::string> labels = distinct_labels(workload.items);
  const auto bench_all = [&] {
    for (size_t i = 0; i < labels.size(); ++i) run.bench(workload.items[i], labels[i]);
    run.require_a_result();
  };
  const auto early_end = status_of_early_end(bench_all, "These are the cases that were finished.");
  const int status = run.finish(arguments.has("json"));
  if (arguments.has("verbose")) note_time_spent(lab->spent(), elapsed.seconds());
  if (!early_end) workload.throw_if_short();
  return early_end.value_or(status);
}

}  // namespace

Command bench_command() {
  const Options own = {
      cache_option(),   no_cublaslt_option(), {.name = "no-isolated", .help = "Time only launches that may overlap"},
      timeout_option(), verbose_option(),     json_option()};
  return {"bench", "Verify and time what the runner would choose, or every match of --tactic",
          own + site_options() + work_options(), run_bench};
}

}  // namespace gs
