#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tactic/problem.h"
#include "tools/tuning/checker.h"
#include "tools/workloads/workload.h"

namespace gs {

struct CheckedCase {
  const WorkItem* item = nullptr;
  int64_t m = 0;
  CheckResult result = {};
  std::string error = {};  // why nothing was verified, if that is a fault
  bool finished = false;
};

// `in_full` lists every verified tactic and every kernel that was not exercised.
void print_check_summary(const std::vector<CheckedCase>& cases, const Target& target, bool in_full);

void print_check_json(const std::vector<CheckedCase>& cases, const Target& target);

}  // namespace gs
