#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/tuning/search/candidates.h"

namespace gs {

struct CheckOptions {
  TacticFilter filter = {};
  std::optional<int64_t> sample = {};  // at most this many tactics of each kernel
  uint64_t seed = 0;
};

struct Checked {
  Trial trial;
  Backend backend = Backend::kRegistry;
  std::vector<const Kernel*> launched;
};

struct CheckResult {
  std::vector<Checked> tactics;
  size_t accepted = 0;  // before sampling
  std::vector<CachedRejection> rejections;
};

// Verifies the accepted tactics of one problem at one M.
CheckResult check_case(Profiler& profiler, TacticIndex& tactics, int64_t m, const CheckOptions& options);

// Keeps at most `per_kernel` of each kernel's candidates, in their order. Another `salt` gives another choice.
void sample_per_kernel(std::vector<Candidate>& candidates, int64_t per_kernel, const std::string& salt);

}  // namespace gs
