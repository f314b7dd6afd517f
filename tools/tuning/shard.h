// Tuning on many GPUs: each rank works out its own part from the workload alone, and the caches merge.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/workload.h"

namespace gs {

struct Shard {
  int64_t index = 0;
  int64_t count = 1;
};

// "I/N", counted from 0. Throws bad input.
Shard parse_shard(std::string_view text);

// This process under mpirun, srun or torchrun.
struct LauncherRank {
  Shard shard;
  int64_t local_rank = 0;
  std::string variables;  // where it was read from, for messages
};

// Throws bad input if a launcher's variables make no sense.
std::optional<LauncherRank> launcher_rank();

// In their order. The parts are about equally long to tune, and items that differ at most in their epilogue stay
// together.
std::vector<WorkItem> items_of_shard(const std::vector<WorkItem>& items, Shard shard);

}  // namespace gs
