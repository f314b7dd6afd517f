#include "tools/tuning/measure/timing_method.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace gs {
namespace {

// With fewer copies, overlapping launches find each other's weights in the L2.
constexpr double kFewestCopies = 8;
constexpr double kRotatedBytes = 400 << 20;
constexpr double kRotatedL2s = 8;
constexpr double kMostCopies = 128;

// What one replay must read, so that nothing of the replay before it is left in the L2.
constexpr double kL2sPerReplay = 3;

// Their copies hardly outgrow the L2, and a graph of a whole rotation takes longer to build than to run.
constexpr int kLaunchesToScreenTinyWeights = 32;

// Where arithmetic takes this many times longer than reading the weights, it does not matter where they lie.
constexpr double kArithmeticBoundRatio = 5;
constexpr double kCopiesWhenArithmeticBound = 2;

struct ReplayRule {
  double replay_us;  // wanted
  double most_launches;
  int rounds;
  bool whole_rotations;
};

ReplayRule rule_of(TimingLevel timing_level) {
  switch (timing_level) {
    case TimingLevel::kScreen: return {250, 8, 1, false};
    case TimingLevel::kFinal: return {500, 32, 5, false};
    case TimingLevel::kRecord: return {1000, 32, 5, true};
    case TimingLevel::kPublish:
    case TimingLevel::kPublishOverlapped: break;
  }
  return {10000, 32, 5, true};
}

// An MoE layer reads only the experts that its tokens chose.
double cold_bytes_read(const Work& work) { return std::min(work.cold_bytes, work.bytes); }

bool needs_cold_weights(const Work& work, const DeviceDescription& device) {
  if (device.is_host() || cold_bytes_read(work) <= 0) return false;
  const double arithmetic_us = work.flops / (device.flops_per_us * work.rate_factor);
  return arithmetic_us < kArithmeticBoundRatio * cold_bytes_read(work) / device.usable_bytes_per_us;
}

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

int copies_to_rotate(const Work& work, const DeviceDescription& device, int64_t free_bytes) {
  if (device.is_host() || cold_bytes_read(work) <= 0) return 1;
  const double rotated_bytes = std::max(kRotatedBytes, kRotatedL2s * static_cast<double>(device.l2_bytes));
  const double wanted = needs_cold_weights(work, device)
                            ? std::clamp(std::ceil(rotated_bytes / cold_bytes_read(work)), kFewestCopies, kMostCopies)
                            : kCopiesWhenArithmeticBound;
  const double fitting = std::floor(static_cast<double>(free_bytes) / 2 / work.cold_bytes);
  return static_cast<int>(std::clamp(fitting, 1.0, wanted));
}

int launches_per_replay(TimingLevel timing_level, double run_us, int copies, const Work& work,
                        const DeviceDescription& device) {
  const ReplayRule rule = rule_of(timing_level);
  double launches = std::clamp(std::ceil(rule.replay_us / std::max(run_us, 1.0)), 1.0, rule.most_launches);
  if (!needs_cold_weights(work, device)) return static_cast<int>(launches);
  const double to_flush_l2 = std::ceil(kL2sPerReplay * static_cast<double>(device.l2_bytes) / cold_bytes_read(work));
  if (timing_level == TimingLevel::kScreen && to_flush_l2 > kMostCopies) return kLaunchesToScreenTinyWeights;
  launches = std::max(launches, std::min<double>(to_flush_l2, copies));
  // The overlapped and the isolated replay take turns. Either they share no copy, or each makes whole rotations.
  const int half_rotation = copies / 2;
  if (timing_level == TimingLevel::kScreen && to_flush_l2 <= half_rotation)
    launches = std::min<double>(launches, half_rotation);
  if (rule.whole_rotations || launches > half_rotation) launches = std::ceil(launches / copies) * copies;
  return static_cast<int>(launches);
}

int rounds_of(TimingLevel timing_level) { return rule_of(timing_level).rounds; }

void cancel_drift(std::vector<std::vector<Timing>>& rounds_by_tactic) {
  if (rounds_by_tactic.size() < 2) return;
  std::vector<double> levels(rounds_by_tactic.front().size());  // logarithms of each round's geometric mean
  for (const std::vector<Timing>& rounds : rounds_by_tactic) {
    for (size_t round = 0; round < levels.size(); ++round) {
      levels[round] += std::log(rounds[round].score()) / static_cast<double>(rounds_by_tactic.size());
    }
  }
  const double usual = median_of(levels);
  for (std::vector<Timing>& rounds : rounds_by_tactic) {
    for (size_t round = 0; round < levels.size(); ++round) {
      rounds[round].time_us *= std::exp(usual - levels[round]);
      rounds[round].isolated_us *= std::exp(usual - levels[round]);
    }
  }
}

Timing summarize_rounds(const std::vector<Timing>& rounds) {
  const auto median = [&](const auto& figure) {
    std::vector<double> figures(rounds.size());
    std::transform(rounds.begin(), rounds.end(), figures.begin(), figure);
    return median_of(std::move(figures));
  };
  Timing timing{.time_us = median([](const Timing& round) { return round.time_us; }),
                .isolated_us = median([](const Timing& round) { return round.isolated_us; })};
  if (timing.score() > 0) {
    timing.noise = median([&](const Timing& round) { return std::abs(round.score() / timing.score() - 1); });
  }
  return timing;
}

std::optional<std::string> beats_peak_bandwidth(const Timing& timing, const Work& work,
                                                const DeviceDescription& device) {
  const double fastest_us = timing.isolated_us > 0 ? std::min(timing.time_us, timing.isolated_us) : timing.time_us;
  if (device.is_host() || fastest_us * device.peak_bytes_per_us >= cold_bytes_read(work)) return std::nullopt;
  return fmt::format("{:.2f} us for {:.0f} bytes is {:.2f} TB/s, above the device's peak of {:.2f} TB/s", fastest_us,
                     cold_bytes_read(work), cold_bytes_read(work) / fastest_us / 1e6, device.peak_bytes_per_us / 1e6);
}

}  // namespace gs
