#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/cache/cache_file.h"
#include "runtime/cache/shared_file.h"
#include "tools/cli/commands.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/options/work_options.h"
#include "tools/report/console.h"
#include "tools/report/labels.h"
#include "tools/report/results.h"

namespace gs {
namespace {

using RuleList = std::vector<TacticRule> CachedProblem::*;

TacticRule read_tactic_rule(const Arguments& arguments) {
  const Bucket all;
  const Bucket bucket = {arguments.integer("m-min", all.m_min, all.m_max).value_or(all.m_min),
                         arguments.integer("m-max", all.m_min, all.m_max).value_or(all.m_max)};
  if (bucket.m_min > bucket.m_max) bad_input("--m-min is {}, above --m-max, {}", bucket.m_min, bucket.m_max);
  if (arguments.text("tactic") == "") bad_input("--tactic is empty; `gemmsmith explain --all` lists the names");
  std::string tactic = arguments.text("tactic").value_or("");
  if (tactic.find_first_of("*?[") != std::string::npos)
    bad_input(
        "--tactic is the pattern {}, but a pin or ban names one tactic; `gemmsmith explain --tactic` lists the matches",
        tactic);
  return {std::move(tactic), bucket};
}

// Rules may come before any tuning, but the name may also be mistyped.
std::filesystem::path cache_to_add_to(const Arguments& arguments) {
  std::filesystem::path path = arguments.text("CACHE").value();
  if (file_bytes(path) == 0) print_warning(fmt::format("there is no cache {} yet, so this starts one", path.string()));
  return path;
}

bool names_work(const Arguments& arguments) {
  const WorkRequest request = read_work_request(arguments);
  return request.path || !request.fields.empty() || !request.where.empty();
}

SelectedDevice device_of_rule(const Arguments& arguments) {
  return SelectedDevice(read_device_request(arguments, DeviceNeed::kDescription));
}

// A pin that the gate refuses would only turn into a fallback while serving.
void check_pin(const TacticRule& pin, const Tactic& tactic, const WorkItem& item, const DeviceDescription& device) {
  const bool is_open = pin.bucket.m_max == Bucket().m_max;
  for (const int64_t m : {pin.bucket.m_min, is_open ? std::max(pin.bucket.m_min, item.m.back()) : pin.bucket.m_max}) {
    item.problem->check_m(m);
    ApprovedPlan approved;
    if (const Verdict verdict = admit(tactic, planning_call(m, device), device, approved); !verdict) {
      bad_input("{} is refused for {} at M={}: {}. --m-min and --m-max narrow the pin", pin.tactic, item.label(), m,
                verdict.reason());
    }
  }
}

// The rule, for each problem of WORK that has its tactic.
std::vector<CachedProblem> ruled_problems(const Arguments& arguments, const TacticRule& rule, RuleList list) {
  const Workload workload = read_work(arguments);
  const SelectedDevice device = device_of_rule(arguments);
  std::vector<CachedProblem> problems;
  for (const WorkItem& item : workload.items) {
    const std::unique_ptr<Tactic> tactic = item.problem->tactic_named(device.target(), rule.tactic);
    if (tactic == nullptr) continue;
    if (list == &CachedProblem::pins) check_pin(rule, *tactic, item, device.description());
    problems.push_back({CacheKey::of(device.description(), item.problem->key()), item.problem->fields()});
    (problems.back().*list).push_back(rule);
  }
  if (problems.empty()) {
    bad_input("no problem of this work has a tactic \"{}\" on {}; `gemmsmith explain --all` lists the names",
              rule.tactic, device_title(device.description()));
  }
  if (const size_t others = workload.items.size() - problems.size(); others > 0)
    print_note(fmt::format("Left out, for having no such tactic: {}.", counted(others, "problem")));
  return problems;
}

bool any_rule_overlaps(const std::vector<TacticRule>& rules, const TacticRule& other) {
  return std::any_of(rules.begin(), rules.end(), [&](const TacticRule& rule) {
    return rule.tactic == other.tactic && rule.bucket.overlaps(other.bucket);
  });
}

int run_cache_pin(const Arguments& arguments) {
  const TacticRule pin = read_tactic_rule(arguments);
  const std::vector<CachedProblem> problems = ruled_problems(arguments, pin, &CachedProblem::pins);
  edit_cache(
      cache_to_add_to(arguments),
      [&](Cache& cache) {
        for (const CachedProblem& problem : problems) {
          const CachedProblem* known = cache.find(problem.key);
          if (any_rule_overlaps(cache.bans(), pin) || (known != nullptr && any_rule_overlaps(known->bans, pin)))
            bad_input("{} is banned in this cache; `gemmsmith cache unban` lifts that", pin.tactic);
          cache.merge(problem);
        }
      },
      print_warning);
  print_note(fmt::format("Pinned {} for {} on {} (M: {}). The next `gemmsmith tune` verifies and times it.", pin.tactic,
                         counted(problems.size(), "problem"), problems.front().key.device, bucket_text(pin.bucket)));
  return kExitSuccess;
}

size_t count_banned_winners(const Cache& cache, const TacticRule& ban) {
  size_t count = 0;
  for (const CachedProblem* problem : cache.problems()) {
    if (!any_rule_overlaps(cache.bans(), ban) && !any_rule_overlaps(problem->bans, ban)) continue;
    count += std::count_if(problem->entries.begin(), problem->entries.end(), [&](const CacheEntry& entry) {
      return entry.tactic == ban.tactic && entry.bucket.overlaps(ban.bucket);
    });
  }
  return count;
}

int run_cache_ban(const Arguments& arguments) {
  const TacticRule ban = read_tactic_rule(arguments);
  std::vector<CachedProblem> problems;
  if (names_work(arguments)) problems = ruled_problems(arguments, ban, &CachedProblem::bans);
  const Cache edited = edit_cache(
      cache_to_add_to(arguments),
      [&](Cache& cache) {
        if (problems.empty()) cache.ban_everywhere(ban);
        for (const CachedProblem& problem : problems) cache.merge(problem);
      },
      print_warning);
  const size_t won = count_banned_winners(edited, ban);
  print_note(fmt::format("Banned {} for {} (M: {}). It had won {}{}.", ban.tactic,
                         problems.empty() ? "every problem and device" : counted(problems.size(), "problem"),
                         bucket_text(ban.bucket), counted(won, "bucket"), won > 0 ? "; tune again to fill in" : ""));
  return kExitSuccess;
}

int lift_rules(const Arguments& arguments, RuleList list, std::string_view noun) {
  const TacticRule rule = read_tactic_rule(arguments);
  std::vector<CacheKey> keys;
  if (names_work(arguments)) {
    const Workload workload = read_work(arguments);
    const SelectedDevice device = device_of_rule(arguments);
    for (const WorkItem& item : workload.items) keys.push_back(CacheKey::of(device.description(), item.problem->key()));
  }
  edit_cache(
      arguments.text("CACHE").value(),
      [&](Cache& cache) {
        bool lifted = false;
        if (keys.empty()) {
          for (const CachedProblem* problem : cache.problems()) keys.push_back(problem->key);
          lifted = list == &CachedProblem::bans && remove_rules(cache.bans(), rule.tactic, rule.bucket);
        }
        for (const CacheKey& key : keys) {
          if (CachedProblem* problem = cache.find_to_edit(key))
            lifted |= remove_rules(problem->*list, rule.tactic, rule.bucket);
        }
        if (!lifted) bad_input("the cache has no such {}; `gemmsmith cache show` lists them", noun);
      },
      print_warning);
  return kExitSuccess;
}

int run_cache_unpin(const Arguments& arguments) { return lift_rules(arguments, &CachedProblem::pins, "pin"); }
int run_cache_unban(const Arguments& arguments) { return lift_rules(arguments, &CachedProblem::bans, "ban"); }

Options rule_options(bool needs_tactic) {
  const Options own = {
      {.name = "CACHE", .help = "A tactic cache", .required = true},
      {.name = "tactic", .value_name = "NAME", .help = "As `explain` names it", .required = needs_tactic},
      {"m-min", "M", "The least token count that this is for (default 1)"},
      {"m-max", "M", "The largest (default: no limit)"},
      {"device", "NAME", "The device of WORK: cuda:N, host, or a described one such as h100"},
      registry_option()};
  Options work = work_options();
  std::erase_if(work, [](const Option& option) { return option.name == "m"; });
  return own + work;
}

}  // namespace

std::vector<Command> cache_rule_commands() {
  return {{"pin", "Serve WORK with one tactic, whatever tuning found", rule_options(true), run_cache_pin},
          {"unpin", "Remove pins; without WORK, those of every problem", rule_options(false), run_cache_unpin},
          {"ban", "Never tune or serve a tactic; without WORK, for any problem", rule_options(true), run_cache_ban},
          {"unban", "Remove bans; without WORK, those of every problem", rule_options(false), run_cache_unban}};
}

}  // namespace gs
