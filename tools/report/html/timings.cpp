#include "tools/report/html/timings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace gs {
namespace {

struct TimedLayer {
  ProblemUse use;
  const std::vector<TimePoint>* points;
};

// Linear between the nearest M that were timed, and level beyond them.
TimePoint interpolated(const std::vector<TimePoint>& points, int64_t m) {
  const auto above = std::partition_point(points.begin(), points.end(), [&](const TimePoint& at) { return at.m < m; });
  if (above == points.begin()) return *above;
  if (above == points.end()) return points.back();
  const TimePoint& below = above[-1];
  const double share = static_cast<double>(m - below.m) / static_cast<double>(above->m - below.m);
  TimePoint point{m, std::lerp(below.time_us, above->time_us, share),
                  std::lerp(below.floor_us, above->floor_us, share)};
  if (above->cublaslt_us)
    point.cublaslt_us = std::lerp(below.cublaslt_us.value_or(*above->cublaslt_us), *above->cublaslt_us, share);
  return point;
}

StepEstimate estimate_step(const std::vector<TimedLayer>& layers, int64_t m) {
  StepEstimate step{.total = {.m = m}, .layer_us = {}};
  double cublaslt_us = 0;
  bool has_cublaslt = false;
  for (const TimedLayer& layer : layers) {
    const TimePoint point = interpolated(*layer.points, m);
    const auto count = static_cast<double>(layer.use.count);
    step.layer_us.push_back(count * point.time_us);
    step.total.time_us += count * point.time_us;
    step.total.floor_us += count * point.floor_us;
    cublaslt_us += count * point.cublaslt_us.value_or(point.time_us);
    has_cublaslt |= point.cublaslt_us.has_value();
  }
  if (has_cublaslt) step.total.cublaslt_us = cublaslt_us;
  return step;
}

ModelEstimate estimate_model(const std::string& model, const std::vector<TimedLayer>& layers) {
  constexpr size_t kMostSteps = 32;
  ModelEstimate estimate{model, {}, {}};
  std::set<int64_t> timed;
  int64_t reach = Bucket().m_max;
  for (const TimedLayer& layer : layers) {
    estimate.layers.push_back(layer.use);
    for (const TimePoint& point : *layer.points) timed.insert(point.m);
    if (layer.use.name != "lm_head") reach = std::min(reach, layer.points->back().m);
  }
  const std::vector<int64_t> counts(timed.begin(), timed.upper_bound(reach));
  const size_t stride = (counts.size() + kMostSteps - 1) / kMostSteps;
  for (size_t i = 0; i < counts.size(); i += stride) estimate.steps.push_back(estimate_step(layers, counts[i]));
  return estimate;
}

}  // namespace

std::vector<TimePoint> time_points(const CachedProblem& problem) {
  std::vector<TimePoint> points;
  for (const CacheEntry& entry : problem.entries) {
    if (outlives_its_pin(entry, problem.pin_at(entry.bucket.m_max))) continue;
    if (entry.tactic.empty() || entry.time_us <= 0 || (!points.empty() && points.back().m == entry.bucket.m_max))
      continue;
    points.push_back({entry.bucket.m_max, entry.time_us, entry.floor_us, entry.cublaslt_us});
  }
  return points;
}

std::vector<ModelEstimate> estimate_models(std::span<const CachedProblem* const> problems) {
  std::vector<std::vector<TimePoint>> points(problems.size());
  std::map<std::string, std::vector<TimedLayer>> models;
  for (size_t i = 0; i < problems.size(); ++i) {
    points[i] = time_points(*problems[i]);
    for (const ProblemUse& use : problems[i]->uses) {
      if (!use.model.empty() && !points[i].empty()) models[use.model].push_back({use, &points[i]});
    }
  }
  std::vector<ModelEstimate> estimates;
  for (auto& [model, layers] : models) {
    const auto weight = [](const TimedLayer& layer) {
      return static_cast<double>(layer.use.count) * layer.points->front().time_us;
    };
    std::stable_sort(layers.begin(), layers.end(), [&](const auto& a, const auto& b) { return weight(a) > weight(b); });
    estimates.push_back(estimate_model(model, layers));
  }
  return estimates;
}

}  // namespace gs
