#include "tools/report/tune_summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "tools/report/labels.h"
#include "tools/report/results.h"

namespace gs {
namespace {

struct StatusWords {
  BucketReport::Status status;
  const char* name;
  const char* in_totals;
};

constexpr std::array<StatusWords, 7> kStatusWords = {{
    {BucketReport::kTuned, "tuned", "tuned"},
    {BucketReport::kPinned, "pinned", "pinned"},
    {BucketReport::kRevalidated, "revalidated", "revalidated"},
    {BucketReport::kKept, "kept", "already tuned"},
    {BucketReport::kOutOfTime, "out of time", "left for a rerun by --budget"},
    {BucketReport::kNoMatch, "no match", "with no match for --tactic"},
    {BucketReport::kUnserved, "failed", "without a winner"},
}};

const char* status_name(BucketReport::Status status) { return kStatusWords.at(status).name; }

}  // namespace

void TuneSummary::add(const WorkItem& item, const std::string& label, const BucketReport& report) {
  lines_.insert(std::ranges::upper_bound(lines_, &item, {}, &Line::item),
                {&item, label, report.status, report.was_stale, report.entry});
  failed_ |= report.status == BucketReport::kUnserved;
  for (const Measured& measured : report.measured) failed_ |= measured.trial.failed();
}

int64_t TuneSummary::count(BucketReport::Status status) const {
  return std::count_if(lines_.begin(), lines_.end(), [&](const Line& line) { return line.status == status; });
}

void TuneSummary::print_winners(const Target& target, bool with_variants) const {
  TimingTable table("timed");
  for (const auto& [item, label, status, was_stale, entry] : lines_) {
    if (entry.tactic.empty() || (is_variant(*item) && !with_variants)) continue;
    const std::string timed = status == BucketReport::kTuned ? std::to_string(entry.candidates) : status_name(status);
    table.add({label, bucket_text(entry.bucket), entry.time_us, entry.isolated_us, entry.floor_us, entry.cublaslt_us,
               timed, entry.tactic});
  }
  table.print("Winners on " + device_title(target.device));
}

void TuneSummary::print_rejection_counts(bool for_each_problem) const {
  for (auto first = lines_.begin(); first != lines_.end();) {
    const auto end = std::find_if(first, lines_.end(),
                                  [&](const Line& line) { return for_each_problem && line.item != first->item; });
    Rejections causes;
    for (auto line = first; line != end; ++line) {
      for (const CachedRejection& rejection : line->entry.rejections) causes.add(rejection);
    }
    if (!causes.by_cause().empty())
      print_text(for_each_problem ? fmt::format("\nRejected for {}:\n", printable(first->label))
                                  : "\nRejected before launch:\n");
    print_rejections(causes.by_cause());
    first = end;
  }
}

void TuneSummary::print_failures() const {
  Table failures({{"problem"}, {"M", Table::kRight}, {"failure"}, {"tactic"}, {"reason"}});
  for (const Line& line : lines_) {
    for (const CachedFailure& failure : line.entry.failures) {
      const std::string cause = line.status == BucketReport::kKept ? failure.cause + " (earlier)" : failure.cause;
      failures.add({line.label, bucket_text(line.entry.bucket), cause, failure.tactic, failure.reason});
    }
  }
  if (failures.empty()) return;
  print_formatted(
      "\nThese passed the gate and then failed, which is a bug. `gemmsmith cache ban` keeps one from every M.\n\n{}",
      failures.text());
}

void TuneSummary::print(const Target& target, const std::string& cache_path, double seconds, bool verbose) const {
  print_winners(target, /*with_variants=*/verbose ||
                            std::ranges::all_of(lines_, [](const Line& line) { return is_variant(*line.item); }));
  print_rejection_counts(/*for_each_problem=*/verbose);
  print_failures();
  std::vector<std::string> parts;
  for (const StatusWords& words : kStatusWords) {
    if (const int64_t buckets = count(words.status)) parts.push_back(fmt::format("{} {}", buckets, words.in_totals));
  }
  const auto stale = std::count_if(lines_.begin(), lines_.end(), [](const Line& line) { return line.was_stale; });
  print_formatted("\n{} on {} in {:.1f} s{}{}{}. The cache is {}.\n", counted(lines_.size(), "bucket"),
                  device_title(target.device), seconds, parts.empty() ? "" : ": ", join(parts, ", "),
                  stale > 0 ? fmt::format("; {} had a stale entry", stale) : "", printable(cache_path));
}

void TuneSummary::print_json(const Target& target) const {
  Json rows = Json::array();
  for (const auto& [item, label, status, was_stale, entry] : lines_) {
    const auto of_winner = [won = !entry.tactic.empty()](const auto& value) { return won ? Json(value) : Json(); };
    Json rejections = Json::array();
    for (const CachedRejection& rejection : entry.rejections) {
      rejections.push_back({{"cause", rejection.cause}, {"count", rejection.count}, {"example", rejection.example}});
    }
    Json failures = Json::array();
    for (const CachedFailure& failure : entry.failures) {
      failures.push_back({{"tactic", failure.tactic}, {"cause", failure.cause}, {"reason", failure.reason}});
    }
    rows.push_back({{"problem", json_from_fields(item->fields_at(entry.bucket.m_max))},
                    {"device", target.device.name},
                    {"m_min", entry.bucket.m_min},
                    {"m_max", entry.bucket.m_max},
                    {"status", status_name(status)},
                    {"tactic", of_winner(entry.tactic)},
                    {"backend", of_winner(entry.backend)},
                    {"time_us", of_winner(entry.time_us)},
                    {"isolated_us", of_winner(entry.isolated_us)},
                    {"floor_us", of_winner(entry.floor_us)},
                    {"cublaslt_us", entry.cublaslt_us ? Json(*entry.cublaslt_us) : Json()},
                    {"timed", entry.candidates},
                    {"rejections", std::move(rejections)},
                    {"failures", std::move(failures)}});
  }
  gs::print_json(rows);
}

}  // namespace gs
