#include "runtime/device/auxiliary.h"

#include "runtime/base/error.h"

namespace gs {

ApprovedPlan approve_and_load(Device& device, const Plan& plan, std::string_view what) {
  return approve_and_load(device, device.description(), plan, what);
}

ApprovedPlan approve_and_load(Device& device, const DeviceDescription& description, const Plan& plan,
                              std::string_view what) {
  ApprovedPlan approved;
  if (const Verdict verdict = gate(plan, description, description.limits.workspace_bytes, approved); !verdict) {
    fail(ErrorKind::kNoTactic, "{} cannot be launched on {}: {}", what, description.name, verdict.reason());
  }
  for (const ApprovedLaunch& launch : approved.launches()) device.load(launch.kernel());
  return approved;
}

const Kernel& support_kernel(const Catalog& catalog, std::string_view family, const Fields& knobs) {
  const Kernel* kernel = catalog.find(family, knobs);
  if (kernel == nullptr) {
    fail(ErrorKind::kNoTactic, "this build has no \"{}\" kernel for this device; build with its architecture", family);
  }
  return *kernel;
}

}  // namespace gs
