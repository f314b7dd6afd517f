#include "tools/tuning/shard.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <queue>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/runner/epilogue_variants.h"

namespace gs {
namespace {

struct LauncherVariables {
  const char* rank;
  const char* size;
  const char* local_rank;
};

// Innermost first, since srun may start mpirun or torchrun. Outside srun a Slurm job has no SLURM_STEP_NUM_TASKS.
constexpr std::array<LauncherVariables, 5> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
}};

// A bucket costs about as much again as its fixed part once a run has this many operations.
constexpr double kFlopsPerBucketCost = 1e12;

std::optional<std::string> environment_value(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing changes the environment
  return value == nullptr || *value == 0 ? std::nullopt : std::optional<std::string>(value);
}

std::optional<int64_t> natural_number(std::string_view text) {
  const Value value = value_from_text(text);
  const auto* number = std::get_if<int64_t>(&value);
  return number != nullptr && *number >= 0 ? std::optional(*number) : std::nullopt;
}

std::optional<Shard> shard_from(std::string_view index_text, std::string_view count_text) {
  const auto index = natural_number(index_text);
  const auto count = natural_number(count_text);
  return index && count && *index < *count ? std::optional(Shard{*index, *count}) : std::nullopt;
}

// A batch script or an interactive shell is one process, whatever SLURM_NTASKS says the job may run.
bool is_slurm_job_outside_srun() {
  return environment_value("SLURM_JOB_ID") && !environment_value("SLURM_STEP_NUM_TASKS");
}

}  // namespace

Shard parse_shard(std::string_view text) {
  const size_t slash = text.find('/');
  const auto shard = slash == text.npos ? std::nullopt : shard_from(text.substr(0, slash), text.substr(slash + 1));
  if (!shard) bad_input("--shard is \"{}\", but must be I/N with I from 0 to N-1, such as 0/8", text);
  return *shard;
}

std::optional<LauncherRank> launcher_rank() {
  for (const LauncherVariables& names : kLaunchers) {
    const auto rank = environment_value(names.rank);
    const auto size = environment_value(names.size);
    if (!rank || !size || (std::string_view(names.size) == "SLURM_NTASKS" && is_slurm_job_outside_srun())) continue;
    std::string variables = fmt::format("{}={} {}={}", names.rank, *rank, names.size, *size);
    const auto shard = shard_from(*rank, *size);
    if (!shard) bad_input("the launcher's {} name no rank; give --shard I/N", variables);
    const auto local = environment_value(names.local_rank).value_or(environment_value("SLURM_LOCALID").value_or(*rank));
    return LauncherRank{*shard, natural_number(local).value_or(shard->index), std::move(variables)};
  }
  return std::nullopt;
}

std::vector<WorkItem> items_of_shard(const std::vector<WorkItem>& items, Shard shard) {
  std::map<std::string, double> cost_by_key;
  for (const WorkItem& item : items) {
    double& cost = cost_by_key[without_epilogue(item.problem->key()).describe()];
    for (const int64_t m : item.m) cost += 1 + item.problem->work(m).flops / kFlopsPerBucketCost;
  }
  std::vector<std::pair<std::string, double>> costliest_first(cost_by_key.begin(), cost_by_key.end());
  std::stable_sort(costliest_first.begin(), costliest_first.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });

  using Load = std::pair<double, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> least_loaded;
  for (int64_t i = 0; i < std::min<int64_t>(shard.count, std::ssize(costliest_first)); ++i) least_loaded.emplace(0, i);
  std::map<std::string, int64_t> owner_by_key;
  for (const auto& [key, cost] : costliest_first) {
    const auto [load, owner] = least_loaded.top();
    least_loaded.pop();
    least_loaded.emplace(load + cost, owner);
    owner_by_key[key] = owner;
  }

  std::vector<WorkItem> part;
  std::copy_if(items.begin(), items.end(), std::back_inserter(part), [&](const WorkItem& item) {
    return owner_by_key.at(without_epilogue(item.problem->key()).describe()) == shard.index;
  });
  return part;
}

}  // namespace gs
