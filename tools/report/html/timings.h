// The figures that a report draws, apart from how it draws them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/cache/cache.h"

namespace gs {

struct TimePoint {
  int64_t m = 0;
  double time_us = 0;
  double floor_us = 0;
  std::optional<double> cublaslt_us = {};
};

// Of the newest winner at each M that was timed, ascending.
std::vector<TimePoint> time_points(const CachedProblem& problem);

struct StepEstimate {
  TimePoint total;               // a layer that cuBLASLt cannot run counts at its tuned time in that total
  std::vector<double> layer_us;  // all runs of each layer, in the order of ModelEstimate::layers
};

// The time that one step of a model spends in the problems that a cache has for it.
struct ModelEstimate {
  std::string model;
  std::vector<ProblemUse> layers;
  std::vector<StepEstimate> steps;  // at each M that was timed and that every layer reaches; the LM head need not
};

// `problems` are of one device.
std::vector<ModelEstimate> estimate_models(std::span<const CachedProblem* const> problems);

}  // namespace gs
