// A problem whose tactics do as a test says, on a device that only records.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/cache/cache.h"
#include "runtime/runner/prepared.h"
#include "runtime/runner/runner.h"
#include "tests/support/paths.h"

namespace gs::test {

struct Script {
  std::string name;
  Tier tier = Tier::kNative;
  double time_us = 1;
  int64_t m_min = 1;
  int64_t m_max = Size::kOverflow;
  int64_t grid_y = 1;
  int64_t workspace_per_row = 0;
  int64_t optional_workspace = 0;
  bool needs_alignment = false;
  std::optional<ErrorKind> prepare_throws = {};
  std::optional<ErrorKind> execute_throws = {};
};

struct ScriptedOperands {
  bool aligned = true;
  mutable const Tactic* served_by = nullptr;
  mutable Call call = {};
};

std::unique_ptr<Problem> scripted_problem(std::vector<Script> scripts);

// "fast", then "slow", which take aligned operands; "vendor", which also does; "generic", which takes anything.
std::vector<Script> usual_scripts();

// Collects a runner's warnings.
class WarningLog {
 public:
  void attach(RunnerSettings& settings);
  std::vector<std::string> lines() const;
  size_t count(std::string_view part) const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
};

// A runner for scripted problems on a described H100, with a cache file that is written when it starts.
struct ScriptedRunner {
  void cache_entry(Bucket bucket, const std::string& tactic, std::string fingerprint = {});
  std::unique_ptr<Prepared> prepare(int64_t max_m, std::vector<Script> scripts = usual_scripts());

  // Hits, misses and fallbacks.
  std::array<uint64_t, 3> counts() const;

  TempDir folder;
  RunnerSettings settings;
  CachedProblem cached;
  WarningLog log;
  std::vector<std::string> loaded;  // kernels, which are named as their tactics
  std::shared_ptr<Runner> runner;
};

// The name of the tactic that served the call.
std::string served(const Prepared& prepared, int64_t m, bool aligned = true, Workspace workspace = {});

}  // namespace gs::test
