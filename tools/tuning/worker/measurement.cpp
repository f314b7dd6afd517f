#include "tools/tuning/worker/measurement.h"

#include "tools/tuning/timing_method.h"

namespace gs {
namespace {

// Beside a replay this long, the few microseconds that it takes to start a graph do not count.
constexpr double kLongReplayUs = 4000;

}  // namespace

Measurement::Measurement(Station& station, Tactic& tactic, Stopwatch& stopwatch, Precision precision)
    : station_(station),
      stopwatch_(stopwatch),
      launcher_(station, tactic, *station.fixture(TestData::kTiming)),
      launches_(launches_per_replay(precision, station.run_us(tactic), station.timing_copies(), station.work(),
                                    station.device().description())),
      wants_isolated_(precision != Precision::kPublishOverlapped),
      needs_warm_up_(station.run_us(tactic) * launches_ < kLongReplayUs),
      overlapped_(record(0, true)) {
  if (wants_isolated_ && launcher_.can_overlap() && launches_ > 1) isolated_ = record(launches_, false);
}

Stopwatch::Replay Measurement::record(int first_copy, bool overlap) {
  const auto charge = station_.ledger().charge(Activity::kRecording);
  return stopwatch_.record([this, first_copy, overlap] {
    for (int i = 0; i < launches_; ++i) launcher_.launch((first_copy + i) % station_.timing_copies(), overlap);
  });
}

// The warm-up also keeps the GPU busy while the timed replays are queued.
void Measurement::time_round() {
  const auto charge = station_.ledger().charge(Activity::kTiming);
  std::vector<const Stopwatch::Replay*> replays = {&overlapped_};
  if (isolated_) replays.push_back(&isolated_);
  if (needs_warm_up_) replays.insert(replays.begin(), isolated_ ? &isolated_ : &overlapped_);
  const std::vector<double> times = stopwatch_.time_us(replays);
  rounds_.push_back({.time_us = times[needs_warm_up_ ? 1 : 0] / launches_,
                     .isolated_us = wants_isolated_ ? times.back() / launches_ : 0});
}

}  // namespace gs
