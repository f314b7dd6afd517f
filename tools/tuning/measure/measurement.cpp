#include "tools/tuning/measure/measurement.h"

#include "tools/tuning/measure/timing_method.h"

namespace gs {
namespace {

// Beside a replay this long, the few microseconds that it takes to start a graph do not count.
constexpr double kLongReplayUs = 4000;

}  // namespace

Measurement::Measurement(Testbed& testbed, Tactic& tactic, Stopwatch& stopwatch, TimingLevel timing_level)
    : testbed_(testbed),
      stopwatch_(stopwatch),
      launcher_(testbed, tactic, *testbed.fixture(TestData::kTiming)),
      launches_(launches_per_replay(timing_level, testbed.run_us(tactic), testbed.timing_copies(), testbed.work(),
                                    testbed.device().description())),
      wants_isolated_(timing_level != TimingLevel::kPublishOverlapped),
      needs_warm_up_(testbed.run_us(tactic) * launches_ < kLongReplayUs),
      overlapped_(record(0, true)) {
  if (wants_isolated_ && launcher_.can_overlap() && launches_ > 1) isolated_ = record(launches_, false);
}

Stopwatch::Replay Measurement::record(int first_copy, bool overlap) {
  const auto timed = testbed_.activity_timer().time(Activity::kRecording);
  return stopwatch_.record([this, first_copy, overlap] {
    for (int i = 0; i < launches_; ++i) launcher_.launch((first_copy + i) % testbed_.timing_copies(), overlap);
  });
}

// The warm-up also keeps the GPU busy while the timed replays are queued.
void Measurement::time_round() {
  const auto timed = testbed_.activity_timer().time(Activity::kTiming);
  std::vector<const Stopwatch::Replay*> replays = {&overlapped_};
  if (isolated_) replays.push_back(&isolated_);
  if (needs_warm_up_) replays.insert(replays.begin(), isolated_ ? &isolated_ : &overlapped_);
  const std::vector<double> times = stopwatch_.time_us(replays);
  rounds_.push_back({.time_us = times[needs_warm_up_ ? 1 : 0] / launches_,
                     .isolated_us = wants_isolated_ ? times.back() / launches_ : 0});
}

}  // namespace gs
