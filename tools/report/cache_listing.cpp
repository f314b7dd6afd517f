#include "tools/report/cache_listing.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "tools/report/console.h"
#include "tools/report/labels.h"
#include "tools/tuning/measure/tactic_index.h"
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

std::vector<ShownEntry> shown_entries(const Cache& cache, const Target* target) {
  std::vector<ShownEntry> shown;
  for (const CachedProblem* cached : cache.problems()) {
    const bool is_own = target != nullptr && cached->key.is_for(target->device);
    const std::unique_ptr<Problem> problem = is_own ? problem_if_known(cached->fields) : nullptr;
    const auto tactics = problem ? std::make_unique<TacticIndex>(*problem, *target) : nullptr;
    for (const CacheEntry& entry : cached->entries) {
      if (entry.tactic.empty()) continue;
      ShownEntry& row = shown.emplace_back(ShownEntry{cached, &entry});
      if (target != nullptr) row.status = is_own ? entry_status(cache, row, tactics.get()) : "foreign";
    }
  }
  return shown;
}

Json shown_entry_json(const ShownEntry& shown) {
  const auto& [problem, entry, status] = shown;
  const std::string name = problem->uses.empty() ? "" : problem->uses.front().name;
  Json row = {{"problem", json_from_fields(WorkItem{name, problem->fields, {}}.fields_at(entry->bucket.m_max))},
              {"tactic", entry->tactic},
              {"backend", entry->backend},
              {"time_us", entry->time_us},
              {"isolated_us", entry->isolated_us},
              {"floor_us", entry->floor_us},
              {"cublaslt_us", entry->cublaslt_us ? Json(*entry->cublaslt_us) : Json()},
              {"m_min", entry->bucket.m_min},
              {"m_max", entry->bucket.m_max},
              {"device", problem->key.device},
              {"sm_count", problem->key.sm_count}};
  if (!status.empty()) row["status"] = status;
  return row;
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
      print_formatted("{}{}\n", device.empty() ? "" : "\n", printable(device_text(problem.key)));
      device = device_text(problem.key);
    }
    Table table({{"m", Table::kRight}, {"time_us", Table::kRight}, {"tactic"}, {row->status.empty() ? "" : "status"}});
    for (; row != shown.end() && row->problem == &problem; ++row) {
      table.add({bucket_text(row->entry->bucket), fmt::format("{:.2f}", row->entry->time_us), row->entry->tactic,
                 std::string(row->status)});
    }
    print_formatted("\n{}\n{}", printable(cached_problem_label(problem)), table.text());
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
  if (!table.empty()) print_formatted("\n{}", table.text());
}

}  // namespace

void print_cache(const Cache& cache, const Target* target) {
  const std::vector<ShownEntry> shown = shown_entries(cache, target);
  if (shown.empty()) print_note("The cache has no winners.");
  print_shown_entries(shown);
  print_rules_and_failures(cache);
  if (std::any_of(shown.begin(), shown.end(), [](const ShownEntry& row) { return row.status == "stale"; }))
    print_note("Stale entries are not served; `gemmsmith tune --revalidate` renews them.");
}

void print_cache_json(const Cache& cache, const Target* target) {
  Json rows = Json::array();
  for (const ShownEntry& shown : shown_entries(cache, target)) rows.push_back(shown_entry_json(shown));
  print_json(rows);
}

}  // namespace gs
