#include "tools/tuning/shortlist.h"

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

void Shortlist::Kin::record(const Prospect& prospect, double time_us) {
  if (best_us && *best_us <= time_us) return;
  best_us = time_us;
  its_estimate_us = std::max(prospect.estimate_us, kLeastEstimateUs);
}

Shortlist::Shortlist(std::vector<Prospect> prospects) : prospects_(std::move(prospects)), untried_(prospects_.size()) {
  std::unordered_map<std::string_view, size_t> kernels;
  std::unordered_map<std::string_view, size_t> geometries;
  for (const Prospect& prospect : prospects_) {
    standings_.push_back({kernels.emplace(prospect.kernel, kernels.size()).first->second,
                          geometries.emplace(prospect.geometry, geometries.size()).first->second});
  }
  kernels_.resize(kernels.size());
  geometries_.resize(geometries.size());
}

double Shortlist::best_us() const {
  if (all_.best_us) return *all_.best_us;
  double least = std::numeric_limits<double>::infinity();
  for (const Prospect& prospect : prospects_) least = std::min(least, prospect.estimate_us);
  return std::max(least, kLeastEstimateUs);
}

// Among relatives the model's differences count by their square root: the measurement already holds what they share.
double Shortlist::expected_us(size_t position) const {
  const double estimate_us = prospects_[position].estimate_us;
  const auto like = [&](const Kin& kin) { return *kin.best_us * std::sqrt(estimate_us / kin.its_estimate_us); };
  if (const Kin& kin = geometries_[standings_[position].geometry]; kin.best_us) return like(kin);
  if (const Kin& kin = kernels_[standings_[position].kernel]; kin.best_us) return like(kin) * kHopeForNewGeometry;
  return all_.best_us ? estimate_us * *all_.best_us / all_.its_estimate_us * kHopeForNewKernel : estimate_us;
}

double Shortlist::crowding(size_t position) const {
  const Kin& kernel = kernels_[standings_[position].kernel];
  const Kin& geometry = geometries_[standings_[position].geometry];
  return 1 + kSameKernelInWave * kernel.in_this_wave + kSameGeometryInWave * geometry.in_this_wave +
         kSameKernelEver * kernel.taken + kSameGeometryEver * geometry.taken;
}

const Prospect* Shortlist::take_at(size_t position) {
  Standing& standing = standings_[position];
  standing.taken = true;
  --untried_;
  for (Kin* kin : {&kernels_[standing.kernel], &geometries_[standing.geometry]}) {
    ++kin->taken;
    ++kin->in_this_wave;
  }
  return &prospects_[position];
}

const Prospect* Shortlist::take(std::string_view tactic) {
  for (size_t i = 0; i < prospects_.size(); ++i) {
    if (!standings_[i].taken && prospects_[i].tactic->name() == tactic) return take_at(i);
  }
  return nullptr;
}

std::vector<const Prospect*> Shortlist::take_best(size_t count, double reach) {
  const double hopeless_us = reach * best_us();
  std::vector<std::pair<size_t, double>> open;
  for (size_t i = 0; i < prospects_.size(); ++i) {
    if (standings_[i].taken) continue;
    if (const double expected = expected_us(i); !(expected > hopeless_us)) open.emplace_back(i, expected);
  }
  std::vector<const Prospect*> wave;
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
  for (Kin& kin : kernels_) kin.in_this_wave = 0;
  for (Kin& kin : geometries_) kin.in_this_wave = 0;
  return wave;
}

void Shortlist::record(const Prospect& prospect, double time_us) {
  const Standing& standing = standings_[static_cast<size_t>(&prospect - prospects_.data())];
  for (Kin* kin : {&kernels_[standing.kernel], &geometries_[standing.geometry], &all_}) kin->record(prospect, time_us);
}

}  // namespace gs
