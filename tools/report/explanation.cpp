#include "tools/report/explanation.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "runtime/base/text.h"
#include "runtime/cache/cache.h"
#include "tools/report/results.h"
#include "tools/tuning/search/rejections.h"

namespace gs {
namespace {

constexpr size_t kCandidatesShown = 5;

Json extent_json(const Extent& extent) { return {extent.x.value(), extent.y.value(), extent.z.value()}; }

std::string extent_text(const Extent& extent) {
  return fmt::format("{}x{}x{}", extent.x.value(), extent.y.value(), extent.z.value());
}

// As the gate counts it.
int64_t total_shared_bytes(const Launch& launch) {
  return (launch.shared_bytes + (launch.kernel == nullptr ? 0 : launch.kernel->static_shared_bytes)).value();
}

Json candidate_json(const PlannedTactic& candidate, int64_t m) {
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

std::vector<const PlannedTactic*> matching(const std::vector<PlannedTactic>& candidates, const TacticFilter& filter) {
  std::vector<const PlannedTactic*> kept;
  for (const PlannedTactic& candidate : candidates) {
    if (filter.allows(*candidate.tactic)) kept.push_back(&candidate);
  }
  return kept;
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

void print_accepted(const std::vector<const PlannedTactic*>& accepted, int64_t m, bool in_full) {
  if (accepted.empty()) return;
  const size_t shown = in_full ? accepted.size() : std::min(accepted.size(), kCandidatesShown);
  print_formatted("  {} accepted; {}in the order of fallback:\n", accepted.size(),
                  shown < accepted.size() ? "the first " : "");
  Table table({{"    tactic"}, {"estimate us", Table::kRight}, {"plan"}});
  for (size_t i = 0; i < shown; ++i) {
    const Tactic& tactic = *accepted[i]->tactic;
    table.add({"    " + tactic.name(), fmt::format("{:.1f}", tactic.estimate_us(m)), plan_text(accepted[i]->plan)});
  }
  table.print();
}

void print_rejected(const std::vector<const PlannedTactic*>& rejected, bool in_full) {
  if (rejected.empty()) return;
  print_formatted("  {} rejected:\n", rejected.size());
  Rejections causes;
  for (const PlannedTactic* candidate : rejected) {
    const std::string line = fmt::format("{}: {}", candidate->tactic->name(), candidate->verdict.reason());
    if (in_full) print_formatted("    {}\n", printable(line));
    causes.add({candidate->verdict.cause(), 1, line});
  }
  if (!in_full) print_rejections(causes.by_cause());
}

// Why no entry of the cache serves, where there is more to say than that it has none.
std::string cache_note(const Explanation& explanation) {
  const Ranking& ranking = explanation.ranking;
  const std::vector<PlannedTactic>& chain = explanation.selection.chain;
  const bool is_borrowed =
      ranking.borrowed_from != nullptr && !chain.empty() && chain.front().tactic == ranking.order.front();
  if (!ranking.lost_entry.empty() || !is_borrowed) return ranking.lost_entry;
  return "it is untuned, and takes the winner for another epilogue: " + ranking.borrowed_from->key.problem.describe();
}

}  // namespace

Json explanation_json(const Explanation& explanation, const DeviceDescription& device, const TacticFilter& filter) {
  const Selection& selection = explanation.selection;
  Json candidates = Json::array();
  for (const auto* list : {&selection.chain, &selection.rejected}) {
    for (const PlannedTactic* candidate : matching(*list, filter)) {
      candidates.push_back(candidate_json(*candidate, explanation.m));
    }
  }
  return {{"problem", json_from_fields(explanation.item.fields_at(explanation.m))},
          {"device", device.name},
          {"chosen", selection.chain.empty() ? Json() : Json(selection.chain.front().tactic->name())},
          {"source", source_name(selection.source)},
          {"reason", selection.reason.empty() ? cache_note(explanation) : selection.reason},
          {"candidates", std::move(candidates)}};
}

void print_explanation(const Explanation& explanation, const DeviceDescription& device, const TacticFilter& filter,
                       bool in_full) {
  const Selection& selection = explanation.selection;
  print_formatted("{} on {}\n", printable(describe_case(explanation.item, explanation.m)), device_title(device));
  if (selection.chain.empty()) {
    print_formatted("  nothing can run\n");
  } else {
    print_formatted("  chosen: {} (source: {})\n", selection.chain.front().tactic->name(),
                    source_name(selection.source));
  }
  for (const std::string& reason : {cache_note(explanation), selection.reason}) {
    if (!reason.empty()) print_formatted("  {}\n", printable(reason));
  }
  print_accepted(matching(selection.chain, filter), explanation.m, in_full);
  print_rejected(matching(selection.rejected, filter), in_full);
  print_formatted("\n");
}

}  // namespace gs
