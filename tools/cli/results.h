// How tune, check, bench and explain name problems and show what became of tactics.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"
#include "tools/cli/output.h"
#include "tools/tuning/ledger.h"
#include "tools/tuning/trial.h"
#include "tools/workloads/workload.h"

namespace gs {

inline constexpr const char* kNoTacticMatches =
    "no accepted tactic matches --tactic; `gemmsmith explain --all` lists them";

// Each item's label, followed by the fields that tell it from others with that label.
std::vector<std::string> distinct_labels(const std::vector<WorkItem>& items);

// Enough to run the case again: its name, M and every field that matters.
std::string describe_case(const WorkItem& item, int64_t m);

void print_failure(const WorkItem& item, const Trial& trial);
void warn_of_baseline_failures(const WorkItem& item, const std::vector<Trial>& failures);

// A line for each cause, with its count and an example.
void print_rejections(const std::vector<CachedRejection>& rejections);

// Runs `job`, and gives the exit status if Ctrl-C or an error ends it early, so that what it did can still be shown.
std::optional<int> status_of_early_end(const std::function<void()>& job, std::string_view after_interrupt);

// For --verbose. What `spent` leaves of the whole went to planning, messages and saving.
void note_time_spent(const SecondsSpent& spent, double whole_s);

// Results with their times, their share of the hardware floor and their gain over cuBLASLt.
class TimingTable {
 public:
  struct Row {
    std::string problem;
    std::string m;
    double time_us = 0;
    double isolated_us = 0;
    double floor_us = 0;
    std::optional<double> cublaslt_us;
    std::string remark;
    std::string tactic;
  };

  explicit TimingTable(const std::string& remark_heading);

  void add(const Row& row);

  // Nothing if it has no rows.
  void print(const std::string& heading) const;

 private:
  Table table_;
};

}  // namespace gs
