#include "runtime/tactic/tactic.h"

#include <algorithm>

#include <limits>
#include "runtime/base/error.h"

namespace gs {

std::string_view backend_name(Backend backend) {
  switch (backend) {
    case Backend::kRegistry: return "registry";
    case Backend::kCublasLt: return "cublaslt";
    case Backend::kHost: break;
  }
  return "host";
}

Backend backend_named(std::string_view name) {
  for (const Backend backend : {Backend::kRegistry, Backend::kCublasLt, Backend::kHost}) {
    if (backend_name(backend) == name) return backend;
  }
  bad_input("the backend is \"{}\", but must be registry, cublaslt or host", name);
}

std::string Tactic::fingerprint() const {
  std::string hashes;
  for (const Kernel* kernel : kernels()) {
    if (kernel != nullptr) hashes += (hashes.empty() ? "" : "+") + kernel->hash;
  }
  return hashes.empty() ? std::string(backend_name(backend())) : hashes;
}

void Tactic::prepare(Device& device, int64_t /*m_min*/, int64_t /*m_max*/) {
  for (const Kernel* kernel : kernels()) {
    if (kernel != nullptr) device.load(*kernel);
  }
  if (identity_.standby != nullptr) device.load(*identity_.standby);
}

Verdict Tactic::plan(const Call& call, Plan& plan) const {
  Steps steps = Steps::planning(plan, call.workspace_bytes);
  return list_steps(call, steps);
}

double Tactic::estimate_us(int64_t m) const {
  Steps steps = Steps::estimating();
  return list_steps({.m = m}, steps) ? steps.time_us() : std::numeric_limits<double>::infinity();
}

void Tactic::execute(const Call& call, const ApprovedPlan& approved, Device& device) const {
  Steps steps = Steps::executing(approved, device, call.queue);
  if (const Verdict verdict = list_steps(call, steps); !verdict) {
    fail(ErrorKind::kInternal, "{} was approved for another call than this one: {}", name(), verdict.reason());
  }
}

Verdict admit(const Tactic& tactic, const Call& call, const DeviceDescription& device, ApprovedPlan& approved) {
  Plan plan;
  const Verdict verdict = tactic.plan(call, plan);
  return verdict ? gate(plan, device, call.workspace_bytes, approved) : verdict;
}

bool makes_way_for_generic(Tactics& native, const DeviceDescription& device) {
  constexpr int64_t kPrefillTokens = 4096;
  DeviceDescription roomy = device;  // a workspace limit may be meant for a few tokens
  roomy.limits.workspace_bytes = Size::kOverflow - 1;
  const auto takes_prefill = [&](const auto& tactic) {
    ApprovedPlan approved;
    return static_cast<bool>(admit(*tactic, planning_call(kPrefillTokens, roomy), roomy, approved));
  };
  if (std::none_of(native.begin(), native.end(), takes_prefill)) native.clear();
  return native.empty();
}

}  // namespace gs
