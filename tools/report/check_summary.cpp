#include "tools/report/check_summary.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "runtime/registry/kernel_family.h"
#include "tools/report/results.h"

namespace gs {
namespace {

constexpr size_t kUnexercisedNamesShown = 12;

struct CheckTotals {
  size_t accepted = 0;
  std::map<Outcome, size_t> outcomes;
  std::map<Backend, size_t> passed;
  std::map<std::string, size_t> failures_by_kernel;
  std::set<const Kernel*> exercised;
  Rejections rejections;

  void add(const CheckResult& result) {
    accepted += result.accepted;
    for (const CachedRejection& rejection : result.rejections) rejections.add(rejection);
    for (const Checked& checked : result.tactics) add(checked);
  }

  void add(const Checked& checked) {
    const Trial& trial = checked.trial;
    ++outcomes[trial.outcome];
    if (trial.outcome == Outcome::kIneligible) {
      rejections.add({"ineligible", 1, fmt::format("{} declined the test data: {}", trial.tactic, trial.reason)});
    }
    if (trial.passed()) ++passed[checked.backend];
    if (trial.passed() || trial.failed()) exercised.insert(checked.launched.begin(), checked.launched.end());
    if (!trial.failed()) return;
    std::vector<std::string> names;
    for (const Kernel* kernel : checked.launched) names.push_back(kernel->name);
    ++failures_by_kernel[names.empty() ? trial.tactic : join(names, "+")];
  }
};

// Of a support family that no tactic launched, the test data may have: packing and the reference go uncounted.
void print_unexercised(const Catalog& catalog, const std::set<const Kernel*>& exercised, bool in_full) {
  std::set<std::string> families_seen;
  for (const Kernel* kernel : exercised) families_seen.insert(kernel->family);
  std::map<std::string, std::vector<std::string>> unexercised;
  size_t count = 0;
  for (const Kernel& kernel : catalog.kernels()) {
    if (exercised.contains(&kernel)) continue;
    if (find_family(kernel.family)->is_support && !families_seen.contains(kernel.family)) continue;
    unexercised[kernel.family].push_back(kernel.name);
    ++count;
  }
  print_formatted("Kernels: {} exercised, {} never.\n", exercised.size(), count);
  for (const auto& [family, names] : unexercised) {
    const bool is_cut = !in_full && names.size() > kUnexercisedNamesShown;
    print_formatted("{:7}  {}\n", names.size(), is_cut ? "of " + family + " (--all names them)" : join(names, " "));
  }
}

void print_every_trial(const std::vector<CheckedCase>& cases) {
  for (const CheckedCase& checked_case : cases) {
    print_formatted("{}\n", printable(describe_case(*checked_case.item, checked_case.m)));
    for (const Checked& checked : checked_case.result.tactics) {
      print_formatted("  {:<14} {}\n", outcome_name(checked.trial.outcome), checked.trial.tactic);
    }
  }
}

}  // namespace

void print_check_summary(const std::vector<CheckedCase>& cases, const Target& target, bool in_full) {
  if (in_full) print_every_trial(cases);
  CheckTotals totals;
  size_t errors = 0;
  for (const CheckedCase& checked_case : cases) {
    totals.add(checked_case.result);
    errors += checked_case.error.empty() ? 0 : 1;
  }
  if (const auto rejections = totals.rejections.by_cause(); !rejections.empty()) {
    print_formatted("Rejected before launch:\n");
    print_rejections(rejections);
  }
  if (!target.catalog.kernels().empty()) print_unexercised(target.catalog, totals.exercised, in_full);
  if (!totals.failures_by_kernel.empty()) print_formatted("Failures by kernel:\n");
  for (const auto& [kernel, count] : totals.failures_by_kernel) print_formatted("{:7}  {}\n", count, kernel);

  std::vector<std::string> parts = {fmt::format("{} accepted", counted(totals.accepted, "tactic"))};
  for (const auto& [backend, count] : totals.passed) {
    parts.push_back(fmt::format("{} passed ({})", count, backend_name(backend)));
  }
  for (const auto& [outcome, count] : totals.outcomes) {
    if (outcome != Outcome::kPassed) parts.push_back(fmt::format("{} {}", count, outcome_name(outcome)));
  }
  if (errors > 0) parts.push_back(counted(errors, "case") + " not checked");
  print_formatted("{} on {}: {}.\n", counted(cases.size(), "case"), device_title(target.device), join(parts, ", "));
}

void print_check_json(const std::vector<CheckedCase>& cases, const Target& target) {
  Json rows = Json::array();
  for (const CheckedCase& checked_case : cases) {
    const Json problem = json_from_fields(checked_case.item->fields_at(checked_case.m));
    for (const Checked& checked : checked_case.result.tactics) {
      const Trial& trial = checked.trial;
      if (trial.outcome == Outcome::kIneligible) continue;
      rows.push_back({{"problem", problem},
                      {"device", target.device.name},
                      {"tactic", trial.tactic},
                      {"backend", backend_name(checked.backend)},
                      {"passed", trial.passed()},
                      {"outcome", outcome_name(trial.outcome)},
                      {"reason", trial.reason}});
    }
  }
  print_json(rows);
}

}  // namespace gs
