#include "tools/tuning/benchmark.h"

#include <cstdint>
#include <thread>
#include <utility>

namespace gs {

std::chrono::milliseconds CoolDown::rest_before(const Work& work) {
  constexpr double kHeavyArithmeticUs = 30;
  constexpr int kRestMs = 150;
  const bool is_heavy =
      !device_.is_host() && work.flops >= kHeavyArithmeticUs * device_.flops_per_us * work.rate_factor;
  const bool follows_heavy = std::exchange(last_was_heavy_, is_heavy);
  return std::chrono::milliseconds(is_heavy || follows_heavy ? kRestMs : 0);
}

BenchResult bench_case(Profiler& profiler, const Case& where, const std::vector<Candidate>& candidates,
                       TimingLevel timing_level, Baseline* baseline, CoolDown& cool_down) {
  BenchResult result;
  result.trials = profiler.verify(where, refs_of(candidates), VerifyLevel::kRepeated);
  std::vector<TacticRef> verified;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (result.trials[i].passed()) verified.push_back(candidates[i].ref());
  }
  if (verified.empty()) return result;

  const auto vendor =
      baseline == nullptr ? std::nullopt : baseline->fastest(profiler, where.m, SIZE_MAX, result.baseline_failures);
  if (vendor) verified.push_back(*vendor);
  std::this_thread::sleep_for(cool_down.rest_before(where.problem.work(where.m)));
  const std::vector<Trial> timed = profiler.time(where, verified, timing_level);
  auto next = timed.begin();
  for (Trial& trial : result.trials) {
    if (trial.passed()) trial = *next++;
  }
  if (vendor && next->passed()) result.cublaslt_us = next->timing.time_us;
  if (vendor && next->failed()) result.baseline_failures.push_back(*next);
  return result;
}

}  // namespace gs
