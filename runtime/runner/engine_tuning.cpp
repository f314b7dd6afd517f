#include "runtime/runner/engine_tuning.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <climits>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/device/cublaslt_loader.h"
#include "runtime/device/cuda_device.h"
#include "runtime/runner/prepared.h"
#include "runtime/runner/subprocess.h"
#include "runtime/tactic/bucket_ends.h"

namespace gs {
namespace {

using PathText = std::array<char, PATH_MAX>;

PathText find_this_library() noexcept {
  Dl_info self = {};
  PathText path = {};
  if (dladdr(reinterpret_cast<void*>(&find_this_library), &self) == 0 ||
      realpath(self.dli_fname, path.data()) == nullptr)
    return {};
  return path;
}

// Found as the library loads: its path may be relative to a folder that the process then leaves.
const PathText kThisLibrary = find_this_library();

std::filesystem::path installed_program() {
  const auto folder = std::filesystem::path(kThisLibrary.data()).parent_path();
  for (const char* place : {"../bin", ".", "bin", "../../bin"}) {
    const auto program = folder / place / "gemmsmith";
    if (program.is_absolute() && std::filesystem::is_regular_file(program)) return program.lexically_normal();
  }
  fail(ErrorKind::kSystem,
       "the `gemmsmith` program is not installed with the library in {}: give its path as \"program\"",
       folder.string());
}

std::set<int64_t> bucket_ends(const Prepared& prepared, std::vector<int64_t> wanted) {
  if (wanted.empty()) wanted = default_bucket_ends(prepared.fields(), prepared.max_m());
  std::set<int64_t> ends = {prepared.max_m()};
  for (const int64_t m : wanted) ends.insert(std::min(m, prepared.max_m()));
  return ends;
}

std::string prepared_workload(const Runner& runner, const std::vector<int64_t>& m) {
  Json problems = Json::array();
  runner.visit_prepared([&](const Prepared& prepared) {
    Json problem = json_from_fields(prepared.fields());
    problem["m"] = bucket_ends(prepared, m);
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

// An entry names the version of cuBLASLt that was verified, so the tuner must load the one that will serve.
std::vector<std::string> tune_environment(const Runner& runner) {
  const auto library = as_cuda(runner.device()) != nullptr ? cublaslt_path() : std::nullopt;
  if (!library) return {};
  return {fmt::format("{}={}", kCublasLtVariable, *library)};
}

// The tuner keeps to its budget between buckets. This ends one that overruns.
bool is_overdue(const TuneRequest& request, std::chrono::steady_clock::time_point start) {
  constexpr double kGraceSeconds = 5;
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  return request.budget_seconds > 0 && spent.count() > request.budget_seconds + kGraceSeconds;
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

bool tune_prepared(Runner& runner, const TuneRequest& request) {
  constexpr size_t kLinesInError = 8;
  constexpr std::string_view kWarning = "warning: ";
  const auto start = std::chrono::steady_clock::now();
  check_tune_request(runner, request);
  std::deque<std::string> last_lines;
  bool printed_error = false;
  const auto on_line = [&](std::string_view line) {
    const bool is_error = line.starts_with("error:");
    printed_error |= is_error;
    const bool is_warning = line.starts_with(kWarning);
    runner.log(is_error || is_warning ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO, "{}",
               line.substr(is_warning ? kWarning.size() : 0));
    last_lines.emplace_back(line);
    if (last_lines.size() > kLinesInError) last_lines.pop_front();
  };
  const auto asks_to_stop = [&] { return request.should_stop && request.should_stop(); };
  bool stopped = false;
  bool overran = false;
  const auto should_stop = [&] {
    stopped = asks_to_stop();
    overran = is_overdue(request, start);
    return stopped || overran;
  };
  const auto ended = run_subprocess({tune_command(runner, request), tune_environment(runner),
                                     prepared_workload(runner, request.m), on_line, should_stop});
  const int status = ended.value_or(printed_error ? 1 : 0);
  runner.reload_cache();
  // A terminal's Ctrl-C reaches the tuner too, which may end before the caller is asked.
  if (stopped || (status != 0 && asks_to_stop())) return false;
  if (status != 0 && (!overran || printed_error)) {
    fail(status == 2 ? ErrorKind::kBadInput : ErrorKind::kSystem, "`gemmsmith tune` ended with status {}:\n{}", status,
         fmt::join(last_lines, "\n"));
  }
  return true;
}

}  // namespace gs
