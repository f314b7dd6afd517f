#include "tools/tuning/measure/testbed.h"

#include <algorithm>
#include <utility>

#include "runtime/base/error.h"
#include "tools/tuning/measure/timing_method.h"

namespace gs {

Testbed::Testbed(Device& device, Stream stream, ActivityTimer& activity_timer, std::unique_ptr<Problem> problem)
    : device_(device),
      stream_(stream),
      activity_timer_(activity_timer),
      problem_(std::move(problem)),
      tactics_(*problem_, {device.description(), device.catalog()}) {}

void Testbed::select(int64_t m) {
  if (std::exchange(m_, m) == m) return;
  fixtures_.clear();
  least_run_us_.clear();
}

Tactic& Testbed::tactic(std::string_view name) {
  Tactic* tactic = tactics_.find(name);
  if (tactic == nullptr) fail(ErrorKind::kInternal, "the worker has no tactic \"{}\"; has the registry changed?", name);
  return *tactic;
}

Fixture* Testbed::fixture(TestData data) {
  if (!has_fixture(data)) {
    const auto timed = activity_timer_.time(Activity::kData);
    FixtureRequest request = {
        .kind = FixtureKind::kExact, .m = m_, .stream = stream_, .plain_call = data == TestData::kExactPlainCall};
    if (data == TestData::kRandom) request.kind = FixtureKind::kRandom;
    if (data == TestData::kTiming) {
      request.kind = FixtureKind::kTiming;
      request.copies = timing_copies_ = copies_to_rotate(work(), device_.description(), device_.free_bytes());
    }
    fixtures_.emplace(data, problem_->fixture(device_, request));
  }
  return fixtures_.at(data).get();
}

bool Testbed::admits(const Tactic& tactic, const void* operands) const {
  Call call = planning_call(m_, device_.description());
  call.operands = operands;
  ApprovedPlan approved;
  return static_cast<bool>(admit(tactic, call, device_.description(), approved));
}

double Testbed::run_us(const Tactic& tactic) const {
  if (const auto seen = least_run_us_.find(&tactic); seen != least_run_us_.end()) return seen->second;
  return std::max(floor_us(work(), device_.description()), admits(tactic, nullptr) ? tactic.estimate_us(m_) : 0);
}

void Testbed::saw_run(const Tactic& tactic, double time_us) {
  double& least = least_run_us_.try_emplace(&tactic, time_us).first->second;
  least = std::min(least, time_us);
}

}  // namespace gs
