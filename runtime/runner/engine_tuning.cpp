#include "runtime/runner/engine_tuning.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/device/cuda_device.h"
#include "runtime/runner/prepared.h"
#include "runtime/runner/subprocess.h"

namespace gs {
namespace {

std::filesystem::path installed_program() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&installed_program), &self);
  const auto folder = std::filesystem::weakly_canonical(self.dli_fname != nullptr ? self.dli_fname : "").parent_path();
  for (const char* place : {"../bin", ".", "bin", "../../bin"}) {
    const auto program = folder / place / "gemmsmith";
    if (std::filesystem::is_regular_file(program)) return program.lexically_normal();
  }
  fail(ErrorKind::kSystem,
       "the `gemmsmith` program is not installed with the library in {}: give its path as \"program\"",
       folder.string());
}

std::set<int64_t> bucket_ends(const std::vector<int64_t>& wanted, int64_t max_m) {
  std::set<int64_t> ends = {max_m};
  for (const int64_t m : wanted) ends.insert(std::min(m, max_m));
  for (uint64_t m = 1; wanted.empty() && m < static_cast<uint64_t>(max_m); m *= 2) ends.insert(static_cast<int64_t>(m));
  return ends;
}

std::string prepared_workload(const Runner& runner, const std::vector<int64_t>& m) {
  Json problems = Json::array();
  runner.visit_prepared([&](const Prepared& prepared) {
    Json problem = json_from_fields(prepared.problem().fields());
    problem["m"] = bucket_ends(m, prepared.max_m());
    problems.push_back(std::move(problem));
  });
  if (problems.empty()) bad_input("there is nothing to tune: prepare the operations first, and keep them");
  return json_text(Json{{"problems", std::move(problems)}});
}

std::vector<std::string> tune_command(const Runner& runner, const TuneRequest& request) {
  const RunnerSettings& settings = runner.settings();
  const CudaDevice* cuda = as_cuda(runner.device());
  std::vector<std::string> command = {
      (request.program ? *request.program : installed_program()).string(),
      "tune",
      "/dev/stdin",
      "-o",
      settings.cache->string(),
      "--device=" + (cuda != nullptr ? fmt::format("cuda:{}", cuda->handle()) : "host"),
      "--shard=0/1",  // the engine's rank, which the child inherits, must not split the work
      "--only-missing",
  };
  if (settings.backend) command.push_back(fmt::format("--backend={}", backend_name(*settings.backend)));
  if (settings.device.registry) command.push_back("--registry=" + settings.device.registry->string());
  for (const std::string& limit : settings.device.limits) command.push_back("--limit=" + limit);
  if (request.budget_seconds > 0) command.push_back(fmt::format("--budget={:f}", request.budget_seconds));
  return command;
}

void check_tune_request(const Runner& runner, const TuneRequest& request) {
  if (!runner.settings().cache) bad_input("the runner has no cache to tune into: set \"cache\" in its options");
  if (!std::isfinite(request.budget_seconds) || request.budget_seconds < 0) {
    bad_input("\"budget_seconds\" is {}, but must be positive, or 0 for no limit", request.budget_seconds);
  }
  for (const int64_t m : request.m) {
    if (m < 1) bad_input("\"m\" holds {}, but token counts start at 1", m);
  }
}

}  // namespace

void tune_prepared(Runner& runner, const TuneRequest& request) {
  constexpr size_t kLinesInError = 8;
  check_tune_request(runner, request);
  std::deque<std::string> last_lines;
  bool printed_error = false;
  const auto on_line = [&](std::string_view line) {
    const bool is_error = line.starts_with("error:");
    printed_error |= is_error;
    runner.log(is_error || line.starts_with("warning:") ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO, "{}", line);
    last_lines.emplace_back(line);
    if (last_lines.size() > kLinesInError) last_lines.pop_front();
  };
  const auto ended = run_program(tune_command(runner, request), prepared_workload(runner, request.m), on_line);
  const int status = ended.value_or(printed_error ? 1 : 0);
  runner.reload_cache();
  if (status != 0) {
    fail(status == 2 ? ErrorKind::kBadInput : ErrorKind::kSystem, "`gemmsmith tune` ended with status {}:\n{}", status,
         fmt::join(last_lines, "\n"));
  }
}

}  // namespace gs
