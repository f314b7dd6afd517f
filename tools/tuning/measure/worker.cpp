#include "tools/tuning/measure/worker.h"

#include <limits>
#include <memory>
#include <optional>
#include <utility>

#include "tools/tuning/measure/measurement.h"
#include "tools/tuning/measure/protocol.h"
#include "tools/tuning/measure/timing_method.h"
#include "tools/tuning/measure/verification.h"
#include "tools/tuning/measure/worker_process.h"

namespace gs {
namespace {

// What a step may take before it counts as hung, on top of the user's timeout.
constexpr double kRunsAllowedPerStep = 100;
constexpr double kVendorLoadingAllowanceS = 60;
constexpr double kFixtureAllowanceS = 120;
constexpr double kFloorsAllowedPerFixture = 5000;

// Errors that leave the device usable are the tactic's result. A lost device ends the worker.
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
    select(request.problem, request.m);
    WorkerReply done;
    switch (request.action) {
      case WorkerRequest::kDiscover: done.discovered = discover(testbed(request.side)); break;
      case WorkerRequest::kVerify: verify(request); break;
      case WorkerRequest::kTime: time(request); break;
    }
    done.spent = activity_timer_.take();
    parent_.send(encode(done));
  }

 private:
  void select(const Fields& problem, int64_t m) {
    if (!subject_ || !(problem == subject_fields_)) {
      baseline_.reset();
      subject_.emplace(*device_, stopwatch_->stream(), activity_timer_, make_problem(problem));
      subject_fields_ = problem;
    }
    subject_->select(m);
    if (baseline_) baseline_->select(m);
  }

  Testbed& testbed(Side side) {
    if (side == Side::kSubject) return *subject_;
    if (!baseline_)
      baseline_.emplace(*device_, stopwatch_->stream(), activity_timer_, subject_->problem().vendor_baseline());
    baseline_->select(subject_->m());
    return *baseline_;
  }

  std::vector<std::string> discover(const Testbed& bed) {
    const auto timed = activity_timer_.time(Activity::kLoading);
    std::vector<std::string> names;
    for (const auto& tactic : bed.problem().discover_tactics(*device_, bed.m())) {
      names.push_back(tactic->name());
    }
    return names;
  }

  void verify(const WorkerRequest& request) {
    for (int64_t i = 0; i < std::ssize(request.refs); ++i) {
      Testbed& bed = testbed(request.refs[i].side);
      Tactic& tactic = bed.tactic(request.refs[i].tactic);
      const TestData exact_data = make_exact_fixture(bed, tactic);
      make_fixture(bed, TestData::kRandom);
      announce(i, "verifying", bed, tactic);
      const Trial trial = *catching_refusals([&] {
        const std::optional<std::string> fault = find_wrong_result(bed, tactic, exact_data, request.verify_level);
        return Trial{.tactic = {}, .outcome = fault ? Outcome::kWrong : Outcome::kPassed, .reason = fault.value_or("")};
      });
      report(i, trial);
      if (trial.outcome == Outcome::kWrong) bed.discard_fixtures();  // it may have written over their operands
    }
  }

  void time(const WorkerRequest& request) {
    std::vector<std::unique_ptr<Measurement>> running(request.refs.size());
    for (int round = 0; round < rounds_of(request.timing_level); ++round) {
      for (int64_t i = 0; i < std::ssize(running); ++i) {
        if (round == 0 || running[i]) time_round(request, i, running[i]);
      }
    }
    std::vector<std::vector<Timing>> rounds;
    for (const auto& measurement : running) {
      if (measurement) rounds.push_back(measurement->rounds());
    }
    if (request.timing_level == TimingLevel::kFinal) cancel_drift(rounds);
    auto next = rounds.begin();
    for (int64_t i = 0; i < std::ssize(running); ++i) {
      if (!running[i]) continue;
      Testbed& bed = testbed(request.refs[i].side);
      report(i, judge(bed, bed.tactic(request.refs[i].tactic), summarize_rounds(*next++)));
    }
  }

  // A tactic that is refused is reported, and left without a measurement.
  void time_round(const WorkerRequest& request, int64_t position, std::unique_ptr<Measurement>& measurement) {
    Testbed& bed = testbed(request.refs[position].side);
    Tactic& tactic = bed.tactic(request.refs[position].tactic);
    make_fixture(bed, TestData::kTiming);
    announce(position, "timing", bed, tactic);
    const std::optional<Trial> refusal = catching_refusals([&] {
      if (!measurement) measurement = std::make_unique<Measurement>(bed, tactic, *stopwatch_, request.timing_level);
      measurement->time_round();
      return std::nullopt;
    });
    if (!refusal) return;
    report(position, *refusal);
    measurement.reset();
  }

  Trial judge(Testbed& bed, const Tactic& tactic, const Timing& timing) const {
    if (auto excess = beats_peak_bandwidth(timing, bed.work(), device_->description())) {
      return {.tactic = {}, .outcome = Outcome::kImpossiblyFast, .reason = std::move(*excess)};
    }
    bed.saw_run(tactic, timing.time_us);
    return {.tactic = {}, .timing = timing};
  }

  // The fullest call that the tactic takes. The vendor's take few options, and a reference is too costly to ask them.
  TestData make_exact_fixture(Testbed& bed, const Tactic& tactic) {
    if (tactic.tier() != Tier::kVendor) {
      make_fixture(bed, TestData::kExact);
      const Fixture* full = bed.fixture(TestData::kExact);
      if (full == nullptr || bed.admits(tactic, full->operands(0))) return TestData::kExact;
    }
    make_fixture(bed, TestData::kExactPlainCall);
    return TestData::kExactPlainCall;
  }

  void make_fixture(Testbed& bed, TestData data) {
    if (bed.has_fixture(data)) return;
    const double floor_s = floor_us(bed.work(), device_->description()) / 1e6;
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kStep,
                                    .text = "making the test data",
                                    .allowance_s = kFixtureAllowanceS + kFloorsAllowedPerFixture * floor_s}));
    bed.fixture(data);
  }

  void announce(int64_t position, const char* doing, const Testbed& bed, const Tactic& tactic) {
    const double loading_s = tactic.backend() == Backend::kCublasLt ? kVendorLoadingAllowanceS : 0;
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kStep,
                                    .position = position,
                                    .text = doing,
                                    .allowance_s = loading_s + kRunsAllowedPerStep * bed.run_us(tactic) / 1e6}));
  }

  void report(int64_t position, const Trial& trial) {
    device_->synchronize(stopwatch_->stream());  // a refused launch may follow one that is about to trap
    parent_.send(encode(WorkerReply{.kind = WorkerReply::kTrial, .position = position, .trial = trial}));
  }

  Channel& parent_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stopwatch> stopwatch_;
  ActivityTimer activity_timer_;
  Fields subject_fields_;
  std::optional<Testbed> subject_;
  std::optional<Testbed> baseline_;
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
