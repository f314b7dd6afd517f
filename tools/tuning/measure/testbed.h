#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/tactic/problem.h"
#include "tools/tuning/measure/activity_timer.h"
#include "tools/tuning/measure/tactic_index.h"

namespace gs {

enum class TestData {
  kExact,
  kExactPlainCall,  // without the optional operands, for a tactic that does not take them all
  kRandom,
  kTiming,
};

// One problem on the worker's device, with its fixtures for the M in hand: made once, they serve every tactic.
class Testbed {
 public:
  Testbed(Device& device, Stream stream, ActivityTimer& activity_timer, std::unique_ptr<Problem> problem);

  Device& device() const { return device_; }
  Stream stream() const { return stream_; }
  ActivityTimer& activity_timer() const { return activity_timer_; }
  const Problem& problem() const { return *problem_; }
  int64_t m() const { return m_; }
  Work work() const { return problem_->work(m_); }

  void select(int64_t m);

  // Throws if there is none of that name.
  Tactic& tactic(std::string_view name);

  // Made on first use. Null for the exact fixture of a problem that cannot be exact.
  Fixture* fixture(TestData data);
  bool has_fixture(TestData data) const { return fixtures_.contains(data); }
  int timing_copies() const { return timing_copies_; }
  void discard_fixtures() { fixtures_.clear(); }

  // Whether the gate accepts the tactic on these operands.
  bool admits(const Tactic& tactic, const void* operands) const;

  // Roughly what one run takes: the least seen at this M, or else the cost model's figure.
  double run_us(const Tactic& tactic) const;
  void saw_run(const Tactic& tactic, double time_us);

 private:
  Device& device_;
  Stream stream_;
  ActivityTimer& activity_timer_;
  std::unique_ptr<Problem> problem_;
  TacticIndex tactics_;
  int64_t m_ = 0;
  std::map<TestData, std::unique_ptr<Fixture>> fixtures_;
  int timing_copies_ = 1;
  std::map<const Tactic*, double> least_run_us_;
};

}  // namespace gs
