#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/cache/cache_file.h"
#include "runtime/cache/object_text.h"
#include "tools/cli/cache_rules.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/site.h"
#include "tools/report/labels.h"
#include "tools/tuning/tactic_index.h"
#include "tools/workloads/workload.h"

namespace gs {
namespace {

struct ShownEntry {
  const CachedProblem* problem;
  const CacheEntry* entry;
  std::string_view status = {};  // empty if no device is named
};

// Null for a problem that only another release knows.
std::unique_ptr<Problem> problem_if_known(const Fields& fields) {
  try {
    return make_problem(fields);
  } catch (const Error&) {
    return nullptr;
  }
}

std::string_view entry_status(const Cache& cache, const ShownEntry& shown, TacticIndex* tactics) {
  const CacheEntry& entry = *shown.entry;
  const Tactic* tactic = tactics == nullptr ? nullptr : tactics->find(entry.tactic);
  if (tactic == nullptr || tactic->fingerprint() != entry.fingerprint) return "stale";
  const CacheAdvice advice = cache.advise(shown.problem->key, entry.bucket.m_max);
  if (advice.bans(entry.tactic)) return "banned";
  if (outlives_its_pin(entry, advice.pin)) return "unpinned";
  if (std::find(advice.entries.begin(), advice.entries.end(), &entry) == advice.entries.end()) return "failed";
  return advice.pin != nullptr && advice.pin->tactic != entry.tactic ? "overruled" : "current";
}

std::vector<ShownEntry> shown_entries(const Cache& cache, const Site* site) {
  std::vector<ShownEntry> shown;
  for (const CachedProblem* cached : cache.problems()) {
    const bool is_own = site != nullptr && cached->key.is_for(site->device());
    const std::unique_ptr<Problem> problem = is_own ? problem_if_known(cached->fields) : nullptr;
    const auto tactics = problem ? std::make_unique<TacticIndex>(*problem, site->target()) : nullptr;
    for (const CacheEntry& entry : cached->entries) {
      if (entry.tactic.empty()) continue;
      ShownEntry& row = shown.emplace_back(ShownEntry{cached, &entry});
      if (site != nullptr) row.status = is_own ? entry_status(cache, row, tactics.get()) : "foreign";
    }
  }
  return shown;
}

std::string shown_entry_json(const ShownEntry& shown) {
  const auto& [problem, entry, status] = shown;
  const std::string name = problem->uses.empty() ? "" : problem->uses.front().name;
  ObjectText row;
  row.add_json("problem", ObjectText().add(WorkItem{name, problem->fields, {}}.fields_at(entry->bucket.m_max)).text());
  row.add("tactic", entry->tactic).add("backend", entry->backend).add("time_us", entry->time_us);
  row.add("isolated_us", entry->isolated_us).add("floor_us", entry->floor_us);
  row.add_json("cublaslt_us", entry->cublaslt_us ? to_text(*entry->cublaslt_us) : "null");
  row.add("m_min", entry->bucket.m_min).add("m_max", entry->bucket.m_max);
  row.add("device", problem->key.device).add("sm_count", problem->key.sm_count);
  if (!status.empty()) row.add("status", std::string(status));
  return row.text();
}

void print_shown_json(const std::vector<ShownEntry>& shown) {
  fmt::print("{}\n", list_text(shown, shown_entry_json, 2));
}

std::string cached_problem_label(const CachedProblem& problem) {
  const std::string names = names_text(problem);
  return problem_text(problem.key.problem) + (names.empty() ? "" : " (" + names + ")");
}

// A table for each problem, under its device.
void print_shown_entries(const std::vector<ShownEntry>& shown) {
  std::string device;
  for (auto row = shown.begin(); row != shown.end();) {
    const CachedProblem& problem = *row->problem;
    if (device != device_text(problem.key)) {
      fmt::print("{}{}\n", device.empty() ? "" : "\n", printable(device_text(problem.key)));
      device = device_text(problem.key);
    }
    Table table({{"m", Table::kRight}, {"time_us", Table::kRight}, {"tactic"}, {row->status.empty() ? "" : "status"}});
    for (; row != shown.end() && row->problem == &problem; ++row) {
      table.add({bucket_text(row->entry->bucket), fmt::format("{:.2f}", row->entry->time_us), row->entry->tactic,
                 std::string(row->status)});
    }
    fmt::print("\n{}\n{}", printable(cached_problem_label(problem)), table.text());
  }
}

void print_rules_and_failures(const Cache& cache) {
  Table table({{"note"}, {"m"}, {"tactic"}, {"problem"}});
  for (const TacticRule& ban : cache.bans()) table.add({"banned", bucket_text(ban.bucket), ban.tactic, "all"});
  for (const CachedProblem* problem : cache.problems()) {
    const auto add = [&](const std::string& note, const Bucket& bucket, const std::string& tactic) {
      table.add({note, bucket_text(bucket), tactic, cached_problem_label(*problem) + " on " + problem->key.device});
    };
    for (const TacticRule& pin : problem->pins) add("pinned", pin.bucket, pin.tactic);
    for (const TacticRule& ban : problem->bans) add("banned", ban.bucket, ban.tactic);
    for (const CacheEntry& entry : problem->entries) {
      if (entry.tactic.empty()) add("nothing could run", entry.bucket, "");
      for (const CachedFailure& failure : entry.failures) add(failure.cause, entry.bucket, failure.tactic);
    }
  }
  if (!table.empty()) fmt::print("\n{}", table.text());
}

int run_cache_show(const Arguments& arguments) {
  const Cache cache = load_cache(arguments.text("CACHE").value());
  std::optional<Site> site;
  if (arguments.has("device") || arguments.has("registry"))
    site.emplace(arguments, read_device_request(arguments, DeviceNeed::kDescription));
  const std::vector<ShownEntry> shown = shown_entries(cache, site ? &*site : nullptr);
  if (arguments.has("json")) {
    print_shown_json(shown);
    return kExitSuccess;
  }
  if (shown.empty()) print_note("The cache has no winners.");
  print_shown_entries(shown);
  print_rules_and_failures(cache);
  if (std::any_of(shown.begin(), shown.end(), [](const ShownEntry& row) { return row.status == "stale"; }))
    print_note("Stale entries are not served; `gemmsmith tune --revalidate` verifies them again.");
  return kExitSuccess;
}

int run_cache_merge(const Arguments& arguments) {
  Cache merged;
  for (const std::string& path : arguments.all("CACHE")) merged.merge(load_cache(path));
  const std::string output = arguments.text("output").value();
  merged = edit_cache(output, [&](Cache& cache) { cache.merge(std::move(merged)); });
  if (arguments.has("json")) print_shown_json(shown_entries(merged, nullptr));
  print_note(fmt::format("{} now has {} of {}.", output, counted(merged.entry_count(), "bucket"),
                         counted(merged.problems().size(), "problem")));
  return kExitSuccess;
}

}  // namespace

Command cache_command() {
  const Options show = {{.name = "CACHE", .help = "A tactic cache", .required = true},
                        {"device", "NAME", "Also say which entries this device would serve: cuda:N, host, h100, ..."},
                        registry_option(),
                        json_option()};
  const Options merge = {
      {.name = "CACHE", .help = "The tactic caches", .repeats = true, .required = true},
      {.name = "output", .value_name = "FILE", .help = "The cache to add them to", .letter = 'o', .required = true},
      json_option()};
  std::vector<Command> subcommands = {{"show", "Print a cache's entries", show, run_cache_show},
                                      {"merge", "Merge caches; the newer entry wins", merge, run_cache_merge}};
  for (Command& command : cache_rule_commands()) subcommands.push_back(std::move(command));
  return {.name = "cache", .summary = "Show and merge tactic caches; pin and ban tactics", .subcommands = subcommands};
}

}  // namespace gs
