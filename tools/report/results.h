// How tune, check, bench and explain name problems and show what became of tactics.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/entry.h"
#include "tools/report/console.h"
#include "tools/tuning/measure/activity_timer.h"
#include "tools/tuning/measure/trial.h"
#include "tools/workloads/workload.h"

namespace gs {

inline constexpr const char* kNoTacticMatches =
    "no accepted tactic matches --tactic; `gemmsmith explain --all` lists them";

// Each item's label, followed by the fields that tell it from others with that label.
std::vector<std::string> distinct_labels(const std::vector<WorkItem>& items);

// "NVIDIA H100 80GB HBM3", or "CPU (host backend)".
std::string device_title(const DeviceDescription& device);

// Enough to run the case again: its name, M and every field that matters.
std::string describe_case(const WorkItem& item, int64_t m);

void print_failure(const WorkItem& item, const Trial& trial);
void warn_of_baseline_failures(const WorkItem& item, const std::vector<Trial>& failures);

// A line for each cause, with its count and an example.
void print_rejections(const std::vector<CachedRejection>& rejections);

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
