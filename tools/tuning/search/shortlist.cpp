#include "tools/tuning/search/shortlist.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <utility>

namespace gs {
namespace {

constexpr double kHopeForNewKernel = 0.75;
constexpr double kHopeForNewGeometry = 0.93;

// Handicaps for each relative that was taken before: large within a wave, where nothing is known of it yet.
constexpr double kSameKernelInWave = 0.08;
constexpr double kSameGeometryInWave = 0.08;
constexpr double kSameKernelEver = 0.005;
constexpr double kSameGeometryEver = 0.01;

constexpr double kLeastEstimateUs = 1e-3;

}  // namespace

void Shortlist::Group::record(const Candidate& candidate, double time_us) {
  if (best_us && *best_us <= time_us) return;
  best_us = time_us;
  its_estimate_us = std::max(candidate.estimate_us, kLeastEstimateUs);
}

Shortlist::Shortlist(std::vector<Candidate> candidates)
    : candidates_(std::move(candidates)), untried_(candidates_.size()) {
  std::unordered_map<std::string_view, size_t> kernels;
  std::unordered_map<std::string_view, size_t> geometries;
  for (const Candidate& candidate : candidates_) {
    memberships_.push_back({kernels.emplace(candidate.kernel, kernels.size()).first->second,
                            geometries.emplace(candidate.geometry, geometries.size()).first->second});
  }
  kernels_.resize(kernels.size());
  geometries_.resize(geometries.size());
}

double Shortlist::best_us() const {
  if (all_.best_us) return *all_.best_us;
  double least = std::numeric_limits<double>::infinity();
  for (const Candidate& candidate : candidates_) least = std::min(least, candidate.estimate_us);
  return std::max(least, kLeastEstimateUs);
}

// Among relatives the model's differences count by their square root: the measurement already holds what they share.
double Shortlist::expected_us(size_t position) const {
  const double estimate_us = candidates_[position].estimate_us;
  const auto like = [&](const Group& group) { return *group.best_us * std::sqrt(estimate_us / group.its_estimate_us); };
  if (const Group& group = geometries_[memberships_[position].geometry]; group.best_us) return like(group);
  if (const Group& group = kernels_[memberships_[position].kernel]; group.best_us)
    return like(group) * kHopeForNewGeometry;
  return all_.best_us ? estimate_us * *all_.best_us / all_.its_estimate_us * kHopeForNewKernel : estimate_us;
}

double Shortlist::crowding(size_t position) const {
  const Group& kernel = kernels_[memberships_[position].kernel];
  const Group& geometry = geometries_[memberships_[position].geometry];
  return 1 + kSameKernelInWave * kernel.in_this_wave + kSameGeometryInWave * geometry.in_this_wave +
         kSameKernelEver * kernel.taken + kSameGeometryEver * geometry.taken;
}

const Candidate* Shortlist::take_at(size_t position) {
  Membership& membership = memberships_[position];
  membership.taken = true;
  --untried_;
  for (Group* group : {&kernels_[membership.kernel], &geometries_[membership.geometry]}) {
    ++group->taken;
    ++group->in_this_wave;
  }
  return &candidates_[position];
}

const Candidate* Shortlist::take(std::string_view tactic) {
  for (size_t i = 0; i < candidates_.size(); ++i) {
    if (!memberships_[i].taken && candidates_[i].tactic->name() == tactic) return take_at(i);
  }
  return nullptr;
}

std::vector<const Candidate*> Shortlist::take_best(size_t count, double reach) {
  const double hopeless_us = reach * best_us();
  std::vector<std::pair<size_t, double>> open;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    if (memberships_[i].taken) continue;
    if (const double expected = expected_us(i); !(expected > hopeless_us)) open.emplace_back(i, expected);
  }
  std::vector<const Candidate*> wave;
  while (wave.size() < count && !open.empty()) {
    auto best = open.begin();
    double least = std::numeric_limits<double>::infinity();
    for (auto next = open.begin(); next != open.end(); ++next) {
      if (next->second >= least) continue;
      if (const double score = next->second * crowding(next->first); score < least) {
        least = score;
        best = next;
      }
    }
    wave.push_back(take_at(best->first));
    open.erase(best);
  }
  for (Group& group : kernels_) group.in_this_wave = 0;
  for (Group& group : geometries_) group.in_this_wave = 0;
  return wave;
}

void Shortlist::record(const Candidate& candidate, double time_us) {
  const Membership& membership = memberships_[static_cast<size_t>(&candidate - candidates_.data())];
  for (Group* group : {&kernels_[membership.kernel], &geometries_[membership.geometry], &all_})
    group->record(candidate, time_us);
}

}  // namespace gs
