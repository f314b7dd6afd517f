#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "tools/cli/commands.h"
#include "tools/cli/early_end.h"
#include "tools/options/cache_option.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/options/work_options.h"
#include "tools/report/labels.h"
#include "tools/report/progress.h"
#include "tools/report/results.h"
#include "tools/report/trial_log.h"
#include "tools/report/tune_summary.h"
#include "tools/tuning/measure/interrupt.h"
#include "tools/tuning/shard.h"

namespace gs {
namespace {

TuningOptions read_tuning_options(const Arguments& arguments) {
  constexpr std::array<std::pair<const char*, TuningOptions::Mode>, 3> kModeFlags = {
      {{"retune", TuningOptions::kRetune},
       {"revalidate", TuningOptions::kRevalidate},
       {"only-missing", TuningOptions::kOnlyMissing}}};
  const std::string effort_text = arguments.text("effort").value_or("normal");
  const std::optional<Effort> effort = effort_named(effort_text);
  if (!effort) bad_input("--effort is \"{}\", but must be quick, normal or exhaustive", effort_text);
  TuningOptions options = {.limits = arguments.all("limit"),
                           .effort = *effort,
                           .budget_s = arguments.seconds("budget"),
                           .compare_with_cublaslt = !arguments.has("no-cublaslt")};
  for (const auto& [flag, mode] : kModeFlags) {
    if (!arguments.has(flag)) continue;
    if (options.mode != TuningOptions::kFillGaps)
      bad_input("--retune, --revalidate and --only-missing contradict each other; give one of them");
    options.mode = mode;
  }
  return options;
}

struct RankInJob {
  Shard shard;
  std::optional<int64_t> local_rank;
  std::string source = "--shard";
};

RankInJob read_rank(const Arguments& arguments) {
  RankInJob rank;
  const auto given = arguments.text("shard");
  if (given) rank.shard = parse_shard(*given);
  try {
    if (const auto launched = launcher_rank()) {
      rank.local_rank = launched->local_rank;
      if (!given) rank = {launched->shard, launched->local_rank, launched->variables};
    }
  } catch (const Error&) {
    if (!given) throw;
  }
  return rank;
}

// --revalidate needs no WORK: it then takes the cache's own problems.
std::optional<Workload> read_work_to_tune(const Arguments& arguments) {
  const WorkRequest request = read_work_request(arguments);
  if (!arguments.has("revalidate") || request.path || !request.fields.empty()) return read_work(arguments);
  if (!request.where.empty() || !request.m.empty()) bad_input("--where and --m need WORK");
  load_cache(arguments.text("output").value());  // a mistyped path must not pass as an empty cache
  return std::nullopt;
}

Workload problems_in_cache(const Cache& cache, const DeviceDescription& device) {
  Workload workload;
  for (const CachedProblem* cached : cache.problems()) {
    if (!cached->key.is_for(device) || cached->entries.empty()) continue;
    try {
      WorkItem item = {.name = {}, .fields = cached->fields, .m = {}, .problem = make_problem(cached->fields)};
      for (const CacheEntry& entry : cached->entries) {
        item.problem->check_m(entry.bucket.m_max);
        item.m.push_back(entry.bucket.m_max);
      }
      item.m.erase(std::unique(item.m.begin(), item.m.end()), item.m.end());
      workload.items.push_back(std::move(item));
    } catch (const Error& error) {
      print_warning(fmt::format("the cache's {} is left as it is: {}", cached->fields.describe(), error.what()));
    }
  }
  return workload;
}

// An engine may run one problem both ways, and they share an entry. The graphs, where time counts most, have constant
// weights.
void time_twins_with_constant_weights(Workload& workload) {
  const auto identity = [](const WorkItem& item) {
    return item.problem->key().describe() + item.problem->traffic().describe();
  };
  std::map<std::string, std::shared_ptr<const Problem>> constant;
  for (const WorkItem& item : workload.items) {
    if (item.fields.flag_or("constant_weights", false)) constant.emplace(identity(item), item.problem);
  }
  for (WorkItem& item : workload.items) {
    const auto twin = constant.find(identity(item));
    if (twin != constant.end() && !item.fields.flag_or("constant_weights", false)) item.problem = twin->second;
  }
}

void print_bucket_problems(const WorkItem& item, const BucketReport& report) {
  for (const Measured& measured : report.measured) {
    if (measured.trial.failed()) print_failure(item, measured.trial);
  }
  warn_of_baseline_failures(item, report.baseline_failures);
  if (report.note.empty()) return;
  const auto print = report.status == BucketReport::kUnserved ? print_error : print_warning;
  print(fmt::format("{}: {}", describe_case(item, report.entry.bucket.m_max), report.note));
}

void tune_workload(Tuner& tuner, const Workload& workload, const SelectedDevice& device,
                   std::optional<TrialLog>& trials, TuneSummary& summary) {
  int64_t buckets = 0;
  for (const WorkItem& item : workload.items) buckets += tuner.expect(item);
  Progress progress(buckets);
  const std::vector<std::string> labels = distinct_labels(workload.items);
  for (const Bucket& pass : tuner.passes()) {
    for (size_t i = 0; i < labels.size(); ++i) {
      const WorkItem& item = workload.items[i];
      throw_if_interrupted();
      tuner.tune(item, pass, workload.model, [&](const BucketReport& report) {
        summary.add(item, labels[i], report);
        if (report.status == BucketReport::kKept || report.status == BucketReport::kOutOfTime) return;
        progress.clear();
        print_bucket_problems(item, report);
        if (trials) trials->append(item, device.description(), report.measured);
        progress.advance(fmt::format("{} M={}", labels[i], bucket_text(report.entry.bucket)));
      });
    }
  }
}

int run_tune(const Arguments& arguments) {
  const Elapsed elapsed;
  TuningOptions options = read_tuning_options(arguments);
  const RankInJob rank = read_rank(arguments);
  std::optional<Workload> workload = read_work_to_tune(arguments);
  const DeviceRequest request = read_device_request(arguments, DeviceNeed::kLive, rank.local_rank);
  const auto profiler = start_profiler(arguments, request);
  const SelectedDevice device(request);
  profiler->wait_until_ready();

  const std::string cache_path = arguments.text("output").value();
  CacheWriter writer(cache_path, print_warning);
  std::optional<TrialLog> trials;
  if (const auto path = arguments.text("trials")) trials.emplace(*path);
  note_foreign_entries(writer.cache(), device.description());
  if (!workload) workload = problems_in_cache(writer.cache(), device.description());
  time_twins_with_constant_weights(*workload);
  if (rank.shard.count > 1) {
    const size_t all = workload->items.size();
    workload->items = items_of_shard(workload->items, rank.shard);
    print_note(fmt::format("Shard {}/{} (from {}) has {} of {}, on {}.", rank.shard.index, rank.shard.count,
                           rank.source, workload->items.size(), counted(all, "problem"), request.name));
  }

  options.filter = read_tactic_filter(arguments);
  if (options.budget_s) *options.budget_s -= elapsed.seconds();
  Tuner tuner(*profiler, device.target(), writer, options);
  TuneSummary summary;
  const auto early_end = status_of_early_end([&] { tune_workload(tuner, *workload, device, trials, summary); },
                                             "What was finished is saved, and the same command does the rest.");
  writer.finish();

  if (arguments.has("json")) {
    summary.print_json(device.target());
  } else {
    summary.print(device.target(), cache_path, elapsed.seconds(), arguments.has("verbose"));
  }
  if (arguments.has("verbose")) note_time_spent(profiler->spent(), elapsed.seconds());
  if (summary.matched_nothing()) print_error(kNoTacticMatches);
  if (!early_end) workload->throw_if_short();
  return early_end.value_or(summary.failed() || summary.matched_nothing() ? kExitJobFailed : kExitSuccess);
}

}  // namespace

Command tune_command() {
  const Options own = {
      {.name = "output", .value_name = "CACHE", .help = "The cache to add to", .letter = 'o', .required = true},
      {"effort", "LEVEL", "quick, normal (the default) or exhaustive"},
      {"budget", "TIME", "Finish in this time, such as 90 or 2m; a rerun does the rest"},
      {.name = "retune", .help = "Search again where the cache already has a winner"},
      {.name = "revalidate", .help = "Renew the cache's stale entries; needs no WORK"},
      {.name = "only-missing", .help = "Keep every current winner, however it was searched"},
      {"shard", "I/N", "Tune part I of N, from 0; by default the launcher's rank"},
      {"trials", "FILE", "Append a CSV row for each measured tactic"},
      no_cublaslt_option(),
      timeout_option(),
      verbose_option("Show each problem's rejections, and where the time went"),
      json_option(),
  };
  return {"tune", "Verify and time the tactics, and save the winners", own + device_options() + work_options(),
          run_tune};
}

}  // namespace gs
