#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/base/checked.h"
#include "runtime/device/device.h"
#include "runtime/plan/gate.h"
#include "runtime/plan/plan.h"

namespace gs {

// What a tactic tells its steps to, in the order in which they run. A tactic writes that list once, in
// Tactic::list_steps, and it is walked to plan a call, to estimate its time and to execute it:
//
//   steps.launch(shape, [&] { return time_us; }, [&] { return KernelArgs{...}; });
//
// A step's cost is asked for only to estimate, and its arguments only to execute, so these may assume operands.
// Nothing here allocates.
class Steps {
 public:
  static Steps planning(Plan& plan, int64_t workspace_bytes) {
    Steps steps(Pass::kPlan, workspace_bytes);
    steps.plan_ = &plan;
    return steps;
  }

  static Steps estimating() { return {Pass::kEstimate, Size::kOverflow}; }

  static Steps executing(const ApprovedPlan& approved, Device& device, Queue queue) {
    Steps steps(Pass::kExecute, approved.workspace_bytes());
    steps.launches_ = approved.launches();
    steps.device_ = &device;
    steps.queue_ = queue;
    return steps;
  }

  // Returns the offset of a new, aligned part of the call's workspace. Every pass gets the same offsets.
  Size reserve(Size bytes) {
    const Size offset = next_offset();
    reserved_bytes_ = offset + bytes;
    if (pass_ == Pass::kPlan) plan_->need_workspace(reserved_bytes_);
    return offset;
  }

  // For a tactic that can also do without these bytes. If the limits allow them, the caller gave too few, and doing
  // without changes the order of summation, the call is not the one that was tuned, and the plan says so.
  bool has_room_for(Size bytes, const Limits& limits, bool changes_order) {
    const Size needed = next_offset() + bytes;
    if (needed > limits.workspace_bytes) return false;
    if (!(needed > available_bytes_)) return true;
    if (pass_ == Pass::kPlan && changes_order) {
      plan_->note_shortfall(
          Verdict::refuse("it needs {} bytes of workspace against {} given", needed.value(), available_bytes_));
    }
    return false;
  }

  template <class Cost, class MakeArgs>
  void launch(const Launch& shape, const Cost& cost_us, const MakeArgs& make_args) {
    switch (pass_) {
      case Pass::kPlan: plan_->add(shape); break;
      case Pass::kEstimate: time_us_ += cost_us(); break;
      case Pass::kExecute: device_->launch(launches_[launched_++], make_args(), queue_); break;
    }
  }

  // Work of the host backend. `body` takes the device.
  template <class Cost, class Body>
  void compute(const Cost& cost_us, const Body& body) {
    if (pass_ == Pass::kEstimate) time_us_ += cost_us();
    if (pass_ == Pass::kExecute) body(*device_);
  }

  // A kernel whose twin on the host backend is `run_on_host(device, args)`.
  template <class Cost, class MakeArgs>
  void launch_or_compute(const DeviceDescription& target, const Launch& shape, const Cost& cost_us,
                         const MakeArgs& make_args) {
    if (!target.is_host()) return launch(shape, cost_us, make_args);
    compute(cost_us, [&](Device& device) { run_on_host(device, make_args()); });
  }

  // A call of a library, whose launches the gate cannot see.
  template <class Cost, class Body>
  void call_library(const Cost& cost_us, const Body& body) {
    if (pass_ == Pass::kPlan) plan_->add_hidden_launches();
    compute(cost_us, body);
  }

  double time_us() const { return time_us_; }

 private:
  enum class Pass { kPlan, kEstimate, kExecute };

  Steps(Pass pass, int64_t available_bytes) : pass_(pass), available_bytes_(available_bytes) {}

  Size next_offset() const { return round_up(reserved_bytes_, Plan::kWorkspaceAlignment); }

  Pass pass_;
  int64_t available_bytes_;
  Size reserved_bytes_ = 0;

  Plan* plan_ = nullptr;

  double time_us_ = 0;

  std::span<const ApprovedLaunch> launches_;
  size_t launched_ = 0;
  Device* device_ = nullptr;
  Queue queue_;
};

// The cost of a step that another step's estimate includes.
constexpr double costs_nothing() { return 0; }

// A part of a workspace. While planning the workspace may be null, and the result is then only checked for alignment.
template <class Type>
Type* workspace_at(std::byte* workspace, Size offset) {
  return reinterpret_cast<Type*>(reinterpret_cast<uintptr_t>(workspace) + static_cast<uintptr_t>(offset.value()));
}

}  // namespace gs
