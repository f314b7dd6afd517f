#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/hardware/device_description.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/verdict.h"

namespace gs {

class ApprovedPlan;

// The one check between a plan and the driver. `workspace_bytes` is what the caller has to give.
Verdict gate(const Plan& plan, const DeviceDescription& device, int64_t workspace_bytes, ApprovedPlan& approved);

// A launch within every limit, narrowed for the driver. Only the gate can fill one in.
class ApprovedLaunch {
 public:
  using Dimensions = std::array<uint32_t, 3>;

  const Kernel& kernel() const { return *kernel_; }
  const Dimensions& grid() const { return grid_; }
  const Dimensions& block() const { return block_; }
  const Dimensions& cluster() const { return cluster_; }
  uint32_t shared_bytes() const { return shared_bytes_; }
  bool may_start_early() const { return may_start_early_; }

 private:
  friend class ApprovedPlan;
  friend Verdict gate(const Plan&, const DeviceDescription&, int64_t, ApprovedPlan&);
  ApprovedLaunch() = default;

  const Kernel* kernel_;
  Dimensions grid_;
  Dimensions block_;
  Dimensions cluster_;
  uint32_t shared_bytes_;
  bool may_start_early_;
};

// Empty until the gate accepts a plan into it.
class ApprovedPlan {
 public:
  std::span<const ApprovedLaunch> launches() const { return {&launches_[0], count_}; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  const Verdict& shortfall() const { return shortfall_; }

 private:
  friend Verdict gate(const Plan&, const DeviceDescription&, int64_t, ApprovedPlan&);

  ApprovedLaunch launches_[Plan::kMaxLaunches];  // NOLINT(modernize-avoid-c-arrays): std::array is no friend
  size_t count_ = 0;
  int64_t workspace_bytes_ = 0;
  Verdict shortfall_;
};

// For a grid-stride kernel: as many of `wanted` blocks along x as the limits allow, and at least one.
int64_t capped_grid(Size wanted, int threads, const Limits& limits);

}  // namespace gs
