#include "tools/tuning/measure/launcher.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr int64_t kWorkspaceGuardBytes = 4096;
static_assert(kWorkspaceGuardBytes % Plan::kWorkspaceAlignment == 0);

}  // namespace

Launcher::Launcher(Testbed& testbed, Tactic& tactic, const Fixture& fixture)
    : device_(testbed.device()),
      tactic_(tactic),
      fixture_(fixture),
      call_(planning_call(testbed.m(), device_.description())) {
  call_.queue.stream = testbed.stream();
  approve(call_);  // nothing is loaded before the gate has accepted it
  {
    const auto timed = testbed.activity_timer().time(Activity::kLoading);
    tactic.prepare(device_, call_.m, call_.m);
  }

  call_.operands = fixture.operands(0);
  const ApprovedPlan approved = approve(call_);
  for (const ApprovedLaunch& launch : approved.launches()) can_overlap_ |= launch.kernel().supports_pdl;
  call_.workspace_bytes = approved.workspace_bytes();
  if (call_.workspace_bytes > 0) {
    guarded_workspace_ = device_.allocate(call_.workspace_bytes + 2 * kWorkspaceGuardBytes);
    call_.workspace = guarded_workspace_.get() + kWorkspaceGuardBytes;
  }
}

ApprovedPlan Launcher::approve(const Call& call) const {
  ApprovedPlan approved;
  const Verdict verdict = admit(tactic_, call, device_.description(), approved);
  if (!verdict) throw Error(ErrorKind::kUnsupported, verdict.reason());
  return approved;
}

void Launcher::launch(int copy, bool overlap) const {
  Call call = call_;
  call.operands = fixture_.operands(copy);
  call.queue.overlap = overlap;
  tactic_.execute(call, approve(call), device_);
}

void Launcher::poison_workspace(uint8_t byte) {
  if (!guarded_workspace_) return;
  poison_ = byte;
  device_.fill(guarded_workspace_.get(), byte, call_.workspace_bytes + 2 * kWorkspaceGuardBytes, call_.queue.stream);
}

std::optional<std::string> Launcher::find_overrun() const {
  if (!guarded_workspace_) return std::nullopt;
  for (const int64_t offset : {-kWorkspaceGuardBytes, call_.workspace_bytes}) {
    std::array<uint8_t, kWorkspaceGuardBytes> guard;
    device_.download(guard.data(), call_.workspace + offset, kWorkspaceGuardBytes, call_.queue.stream);
    const auto changed = std::find_if(guard.begin(), guard.end(), [&](uint8_t byte) { return byte != poison_; });
    if (changed != guard.end()) {
      return fmt::format("it wrote at offset {} of a workspace of {} bytes", offset + (changed - guard.begin()),
                         call_.workspace_bytes);
    }
  }
  return std::nullopt;
}

}  // namespace gs
