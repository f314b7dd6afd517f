#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "runtime/runner/selection.h"
#include "tools/cli/cache_option.h"
#include "tools/cli/common_options.h"
#include "tools/cli/results.h"
#include "tools/cli/site.h"
#include "tools/cli/work_options.h"
#include "tools/tuning/rejections.h"

namespace gs {
namespace {

constexpr size_t kCandidatesShown = 5;

struct Explanation {
  const WorkItem& item;
  int64_t m;
  Selection selection;
  std::string lost_entry;
};

Json extent_json(const Extent& extent) { return {extent.x.value(), extent.y.value(), extent.z.value()}; }

std::string extent_text(const Extent& extent) {
  return fmt::format("{}x{}x{}", extent.x.value(), extent.y.value(), extent.z.value());
}

// As the gate counts it.
int64_t total_shared_bytes(const Launch& launch) {
  return (launch.shared_bytes + (launch.kernel == nullptr ? 0 : launch.kernel->static_shared_bytes)).value();
}

Json candidate_json(const Candidate& candidate, int64_t m) {
  Json launches = Json::array();
  for (const Launch& launch : candidate.plan.launches()) {
    Json& row = launches.emplace_back(Json{{"kernel", launch.kernel == nullptr ? "" : launch.kernel->name},
                                           {"grid", extent_json(launch.grid)},
                                           {"block", extent_json(launch.block)},
                                           {"shared_bytes", total_shared_bytes(launch)}});
    if (launch.cluster.volume() > 1) row["cluster"] = extent_json(launch.cluster);
  }
  const bool accepted = static_cast<bool>(candidate.verdict);
  return {{"tactic", candidate.tactic->name()},
          {"backend", backend_name(candidate.tactic->backend())},
          {"accepted", accepted},
          {"reason", candidate.verdict.reason()},
          {"estimate_us", accepted ? Json(candidate.tactic->estimate_us(m)) : Json()},
          {"workspace_bytes", candidate.plan.workspace_bytes().value()},
          {"launches", std::move(launches)}};
}

std::vector<const Candidate*> matching(const std::vector<Candidate>& candidates, const TacticFilter& filter) {
  std::vector<const Candidate*> kept;
  for (const Candidate& candidate : candidates) {
    if (filter.allows(*candidate.tactic)) kept.push_back(&candidate);
  }
  return kept;
}

Json explanation_json(const Explanation& explanation, const Site& site) {
  const Selection& selection = explanation.selection;
  Json candidates = Json::array();
  for (const auto* list : {&selection.chain, &selection.rejected}) {
    for (const Candidate* candidate : matching(*list, site.filter())) {
      candidates.push_back(candidate_json(*candidate, explanation.m));
    }
  }
  return {{"problem", json_from_fields(explanation.item.fields_at(explanation.m))},
          {"device", site.device().name},
          {"chosen", selection.chain.empty() ? Json() : Json(selection.chain.front().tactic->name())},
          {"source", source_name(selection.source)},
          {"reason", selection.reason.empty() ? explanation.lost_entry : selection.reason},
          {"candidates", std::move(candidates)}};
}

std::string plan_text(const Plan& plan) {
  std::vector<std::string> parts;
  for (const Launch& launch : plan.launches()) {
    const std::string cluster = launch.cluster.volume() > 1 ? " cluster " + extent_text(launch.cluster) : "";
    parts.push_back(fmt::format("grid {} block {}{} shared {}", extent_text(launch.grid), extent_text(launch.block),
                                cluster, total_shared_bytes(launch)));
  }
  if (plan.workspace_bytes() > 0) parts.push_back(fmt::format("workspace {}", plan.workspace_bytes().value()));
  return join(parts, "; ");
}

void print_accepted(const std::vector<const Candidate*>& accepted, int64_t m, bool in_full) {
  if (accepted.empty()) return;
  const size_t shown = in_full ? accepted.size() : std::min(accepted.size(), kCandidatesShown);
  fmt::print("  {} accepted; {}in the order of fallback:\n", accepted.size(),
             shown < accepted.size() ? "the first " : "");
  Table table({{"    tactic"}, {"estimate us", Table::kRight}, {"plan"}});
  for (size_t i = 0; i < shown; ++i) {
    const Tactic& tactic = *accepted[i]->tactic;
    table.add({"    " + tactic.name(), fmt::format("{:.1f}", tactic.estimate_us(m)), plan_text(accepted[i]->plan)});
  }
  table.print();
}

void print_rejected(const std::vector<const Candidate*>& rejected, bool in_full) {
  if (rejected.empty()) return;
  fmt::print("  {} rejected:\n", rejected.size());
  Rejections causes;
  for (const Candidate* candidate : rejected) {
    const std::string line = fmt::format("{}: {}", candidate->tactic->name(), candidate->verdict.reason());
    if (in_full) fmt::print("    {}\n", printable(line));
    causes.add({candidate->verdict.cause(), 1, line});
  }
  if (!in_full) print_rejections(causes.by_cause());
}

void print_explanation(const Explanation& explanation, const Site& site, bool in_full) {
  const Selection& selection = explanation.selection;
  fmt::print("{} on {}\n", printable(describe_case(explanation.item, explanation.m)), site.title());
  if (selection.chain.empty()) {
    fmt::print("  nothing can run\n");
  } else {
    fmt::print("  chosen: {} (source: {})\n", selection.chain.front().tactic->name(), source_name(selection.source));
  }
  for (const std::string& reason : {explanation.lost_entry, selection.reason}) {
    if (!reason.empty()) fmt::print("  {}\n", printable(reason));
  }
  print_accepted(matching(selection.chain, site.filter()), explanation.m, in_full);
  print_rejected(matching(selection.rejected, site.filter()), in_full);
  fmt::print("\n");
}

int run_explain(const Arguments& arguments) {
  const Workload workload = read_work(arguments);
  const Site site(arguments, read_device_request(arguments, DeviceNeed::kDescription));
  const CacheOption cache(arguments, site.device());
  Json rows = Json::array();
  int status = kExitSuccess;
  for (const WorkItem& item : workload.items) {
    Selector selector(*item.problem, site.target(), {cache.get(), site.filter().backend});
    for (const int64_t m : item.m) {
      const Ranking ranking = selector.rank(m);
      const Explanation explanation = {item, m, selector.select(ranking, m), ranking.lost_entry};
      if (arguments.has("json")) {
        rows.push_back(explanation_json(explanation, site));
      } else {
        print_explanation(explanation, site, arguments.has("all") || arguments.has("tactic"));
      }
      if (explanation.selection.chain.empty()) {
        print_error(fmt::format("nothing can run {}: {}", describe_case(item, m), explanation.selection.reason));
        status = kExitJobFailed;
      }
    }
  }
  if (arguments.has("json")) print_json(rows);
  return status;
}

}  // namespace

Command explain_command() {
  const Options own = {
      cache_option(), {.name = "all", .help = "List every tactic instead of a summary"}, json_option()};
  return {"explain", "Say what would run, and why the rest would not; needs no GPU",
          own + site_options() + work_options(), run_explain};
}

}  // namespace gs
