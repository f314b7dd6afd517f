#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/plan/gate.h"
#include "runtime/plan/plan.h"
#include "runtime/tactic/m_range.h"
#include "runtime/tactic/steps.h"

namespace gs {

enum class Backend { kRegistry, kCublasLt, kHost };

std::string_view backend_name(Backend backend);
Backend backend_named(std::string_view name);

// The order of fallback after the cached tactic. The cost model ranks within a tier.
enum class Tier { kNative, kVendor, kGeneric };

// One use of a prepared problem.
struct Call {
  int64_t m = 0;  // at least 1: empty work returns before it reaches a tactic
  // The operation's own struct, validated and with defaults filled in. Null when only planning, which then assumes
  // dense rows and aligned pointers.
  const void* operands = nullptr;
  std::byte* workspace = nullptr;  // aligned to Plan::kWorkspaceAlignment; its content is arbitrary
  int64_t workspace_bytes = 0;
  Queue queue = {};

  template <class Operands>
  const Operands* operands_as() const {
    return static_cast<const Operands*>(operands);
  }
};

// One way to run one problem on one device. After `prepare` it is immutable, and safe from many threads.
class Tactic {
 public:
  struct Identity {
    std::string name;  // from its knobs; unique within a problem
    Backend backend = Backend::kRegistry;
    Tier tier = Tier::kNative;
    std::vector<const Kernel*> kernels = {};  // all that it launches for aligned operands
    const Kernel* standby = nullptr;          // loaded too, for a call that has others; no part of what is tuned
    bool is_unproven = false;                 // it has run on no GPU of ours, so a pin cannot choose it
  };

  explicit Tactic(Identity identity) : identity_(std::move(identity)) {}
  virtual ~Tactic() = default;

  const std::string& name() const { return identity_.name; }
  Backend backend() const { return identity_.backend; }
  Tier tier() const { return identity_.tier; }
  bool is_unproven() const { return identity_.is_unproven; }
  std::span<const Kernel* const> kernels() const { return identity_.kernels; }

  // Changes when the code that was verified changes. By default, from the kernels' hashes.
  virtual std::string fingerprint() const;

  // Tells `steps` what this call takes, or refuses it. Pure, and allocates nothing. The workspace that it reserves,
  // given plenty, never shrinks as M grows. A tactic may put another's steps among its own.
  virtual Verdict list_steps(const Call& call, Steps& steps) const = 0;

  // The share of its time that the tuner adds or takes off, where it is known to serve a bucket in an engine worse or
  // better than its time at the bucket's end says.
  virtual double handicap(MRange /*bucket*/) const { return 0; }

  // Does now whatever would allocate, load or wait in `execute`, for M in this range. By default, loads the kernels.
  // It may be called again, for another range.
  virtual void prepare(Device& device, int64_t m_min, int64_t m_max);

  // The three walks of the list. The estimate is infinite where the plan is refused, and `approved` is what the gate
  // made of this call's plan.
  Verdict plan(const Call& call, Plan& plan) const;
  double estimate_us(int64_t m) const;
  void execute(const Call& call, const ApprovedPlan& approved, Device& device) const;

 private:
  Identity identity_;
};

using Tactics = std::vector<std::unique_ptr<Tactic>>;

// Plans the call and passes it through the gate: the one eligibility test of tuning, serving and `explain`.
Verdict admit(const Tactic& tactic, const Call& call, const DeviceDescription& device, ApprovedPlan& approved);

// A call for planning alone: no operands, and all the workspace that the limits allow.
inline Call planning_call(int64_t m, const DeviceDescription& device) {
  return {.m = m, .workspace_bytes = device.limits.workspace_bytes};
}

// The generic kernels add in another order than the tensor cores, so a batch-invariant problem has only one of the two:
// the tensor cores, unless none of them takes a prefill. This clears `native` in that case, and says whether the
// generic kernel is wanted.
bool makes_way_for_generic(Tactics& native, const DeviceDescription& device);

}  // namespace gs
