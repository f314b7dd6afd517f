#include "tools/tuning/worker/worker.h"

#include <limits>
#include <memory>
#include <optional>
#include <utility>

#include "tools/tuning/timing_method.h"
#include "tools/tuning/worker/measurement.h"
#include "tools/tuning/worker/process.h"
#include "tools/tuning/worker/protocol.h"
#include "tools/tuning/worker/verification.h"

namespace gs {
namespace {

// What a step may take before it counts as hung, on top of the user's timeout.
constexpr double kRunsAllowedPerStep = 100;
constexpr double kVendorLoadingAllowanceS = 60;
constexpr double kFixtureAllowanceS = 120;
constexpr double kFloorsAllowedPerFixture = 5000;

// Errors that leave the device usable are the contender's result. A lost device ends the worker.
template <class Attempt>
std::optional<Trial> catching_refusals(const Attempt& attempt) {
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kDeviceLost) throw;
    const bool declined = error.kind() == ErrorKind::kUnsupported;
    return Trial{
        .tactic = {}, .outcome = declined ? Outcome::kIneligible : Outcome::kLaunchRefused, .reason = error.what()};
  }
}

class Worker {
 public:
  Worker(Channel& parent, const DeviceRequest& request)
      : parent_(parent), device_(open_device(request)), stopwatch_(make_stopwatch(*device_)) {}

  void answer(const WorkerRequest& request) {
    turn_to(request.problem, request.m);
    WorkerReply done;
    switch (request.action) {
      case WorkerRequest::kDiscover: done.discovered = discover(station(request.side)); break;
      case WorkerRequest::kVerify: verify(request); break;
      case WorkerRequest::kTime: time(request); break;
    }
    done.spent = ledger_.take();
    parent_.send(encode(done));
  }

 private:
  void turn_to(const Fields& problem, int64_t m) {
    if (!subject_ || !(problem == subject_fields_)) {
      baseline_.reset();
      subject_.emplace(*device_, stopwatch_->stream(), ledger_, make_problem(problem));
      subject_fields_ = problem;
    }
    subject_->turn_to(m);
    if (baseline_) baseline_->turn_to(m);
  }

  Station& station(Side side) {
    if (side == Side::kSubject) return *subject_;
    if (!baseline_) baseline_.emplace(*device_, stopwatch_->stream(), ledger_, subject_->problem().vendor_baseline());
    baseline_->turn_to(subject_->m());
    return *baseline_;
  }

  std::vector<std::string> discover(const Station& station) {
    const auto charge = ledger_.charge(Activity::kLoading);
    std::vector<std::string> names;
    for (const auto& tactic : station.problem().discover_tactics(*device_, station.m())) {
      names.push_back(tactic->name());
    }
    return names;
  }

  void verify(const WorkerRequest& request) {
    for (int64_t i = 0; i < std::ssize(request.contenders); ++i) {
      Station& at = station(request.contenders[i].side);
      Tactic& tactic = at.tactic(request.contenders[i].tactic);
      const TestData exact_data = make_exact_fixture(at, tactic);
      make_fixture(at, TestData::kRandom);
      announce(i, "verifying", at, tactic);
      const Trial trial = *catching_refusals([&] {
        const std::optional<std::string> fault = find_wrong_result(at, tactic, exact_data, request.rigour);
        return Trial{.tactic = {}, .outcome = fault ? Outcome::kWrong : Outcome::kPassed, .reason = fault.value_or("")};
      });
      report(i, trial);
      if (trial.outcome == Outcome::kWrong) at.discard_fixtures();  // it may have written over their operands
    }
  }

  void time(const WorkerRequest& request) {
    std::vector<std::unique_ptr<Measurement>> running(request.contenders.size());
    for (int round = 0; round < rounds_of(request.precision); ++round) {
      for (int64_t i = 0; i < std::ssize(running); ++i) {
        if (round == 0 || running[i]) time_round(request, i, running[i]);
      }
    }
    std::vector<std::vector<Timing>> rounds;
    for (const auto& measurement : running) {
      if (measurement) rounds.push_back(measurement->rounds());
    }
    if (request.precision == Precision::kFinal) cancel_drift(rounds);
    auto next = rounds.begin();
    for (int64_t i = 0; i < std::ssize(running); ++i) {
      if (!running[i]) continue;
      Station& at = station(request.contenders[i].side);
      report(i, judge(at, at.tactic(request.contenders[i].tactic), summarize_rounds(*next++)));
    }
  }

  // A contender that is refused is reported, and left without a measurement.
  void time_round(const WorkerRequest& request, int64_t contender, std::unique_ptr<Measurement>& measurement) {
    Station& at = station(request.contenders[contender].side);
    Tactic& tactic = at.tactic(request.contenders[contender].tactic);
    make_fixture(at, TestData::kTiming);
    announce(contender, "timing", at, tactic);
    const std::optional<Trial> refusal = catching_refusals([&] {
      if (!measurement) measurement = std::make_unique<Measurement>(at, tactic, *stopwatch_, request.precision);
      measurement->time_round();
      return std::nullopt;
    });
    if (!refusal) return;
    report(contender, *refusal);
    measurement.reset();
  }

  Trial judge(Station& at, const Tactic& tactic, const Timing& timing) const {
    if (auto excess = beats_peak_bandwidth(timing, at.work(), device_->description())) {
      return {.tactic = {}, .outcome = Outcome::kImpossiblyFast, .reason = std::move(*excess)};
    }
    at.saw_run(tactic, timing.time_us);
    return {.tactic = {}, .timing = timing};
  }

  // The fullest call that the tactic takes. The vendor's take few options, and a reference is too costly to ask them.
  TestData make_exact_fixture(Station& at, const Tactic& tactic) {
    if (tactic.tier() != Tier::kVendor) {
      make_fixture(at, TestData::kExact);
      const Fixture* full = at.fixture(TestData::kExact);
      if (full == nullptr || at.admits(tactic, full->operands(0))) return TestData::kExact;
    }
    make_fixture(at, TestData::kExactPlainCall);
    return TestData::kExactPlainCall;
  }

  void make_fixture(Station& at, TestData data) {
    if (at.has_fixture(data)) return;
    const double floor_s = floor_us(at.work(), device_->description()) / 1e6;
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kStep,
                                    .text = "making the test data",
                                    .allowance_s = kFixtureAllowanceS + kFloorsAllowedPerFixture * floor_s}));
    at.fixture(data);
  }

  void announce(int64_t contender, const char* doing, const Station& at, const Tactic& tactic) {
    const double loading_s = tactic.backend() == Backend::kCublasLt ? kVendorLoadingAllowanceS : 0;
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kStep,
                                    .contender = contender,
                                    .text = doing,
                                    .allowance_s = loading_s + kRunsAllowedPerStep * at.run_us(tactic) / 1e6}));
  }

  void report(int64_t contender, const Trial& trial) {
    device_->synchronize(stopwatch_->stream());  // a refused launch may follow one that is about to trap
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kTrial, .contender = contender, .trial = trial}));
  }

  Channel& parent_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stopwatch> stopwatch_;
  Ledger ledger_;
  Fields subject_fields_;
  std::optional<Station> subject_;
  std::optional<Station> baseline_;
};

}  // namespace

bool serve_parent() {
  const std::unique_ptr<Channel> parent = become_worker();
  const auto next_line = [&] { return parent->receive(std::numeric_limits<double>::infinity()); };
  const auto report = [&](ErrorKind kind, const char* message) {
    parent->send(encode(WorkerReply{.kind = WorkerReply::kError, .text = message, .error = kind}));
  };
  std::optional<Worker> worker;  // outlives the report: tearing down a lost device can take long
  try {
    const std::optional<std::string> opening = next_line();
    if (!opening) return true;
    DeviceRequest device = decode_device_request(*opening);
    device.pool_memory = true;
    worker.emplace(*parent, device);
    parent->send(encode(WorkerReply{}));
    while (const auto line = next_line()) worker->answer(decode_request(*line));
    return true;
  } catch (const Error& error) {
    report(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    report(ErrorKind::kSystem, "out of memory");
  } catch (const std::exception& error) {
    report(ErrorKind::kInternal, error.what());
  }
  return false;
}

}  // namespace gs
