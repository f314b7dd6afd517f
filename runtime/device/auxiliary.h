#pragma once

#include <string_view>

#include "runtime/device/device.h"
#include "runtime/plan/gate.h"
#include "runtime/plan/plan.h"

namespace gs {

// For launches that are no tactic's, such as packing and verification: passes `plan` through the gate and then loads
// its kernels. Throws "no tactic", naming `what` and the reason, if the gate refuses.
ApprovedPlan approve_and_load(Device& device, const Plan& plan, std::string_view what);

// The same under the limits of `description`, which verification does not lower.
ApprovedPlan approve_and_load(Device& device, const DeviceDescription& description, const Plan& plan,
                              std::string_view what);

// Catalog::find, but throws "no tactic" if the kernel was not built for this device.
const Kernel& support_kernel(const Catalog& catalog, std::string_view family, const Fields& knobs = {});

}  // namespace gs
