#include "runtime/plan/gate.h"

#include <algorithm>

namespace gs {
namespace {

constexpr int64_t kMaxBlockThreads = 1024;
constexpr int64_t kMaxBlockDepth = 64;
constexpr int64_t kMaxClusterBlocks = 8;  // the portable size

using Axes = std::array<Size, 3>;
using AxisCauses = std::array<const char*, 3>;

constexpr AxisCauses kGridCauses = {"grid.x is {} against a limit of {}", "grid.y is {} against a limit of {}",
                                    "grid.z is {} against a limit of {}"};
constexpr AxisCauses kThreadCauses = {"{} threads along x against a threads_per_dimension limit of {}",
                                      "{} threads along y against a threads_per_dimension limit of {}",
                                      "{} threads along z against a threads_per_dimension limit of {}"};
constexpr AxisCauses kClusteredBlockCauses = {
    "{} blocks of a cluster launch along x against a threads_per_dimension limit of {}",
    "{} blocks of a cluster launch along y against a threads_per_dimension limit of {}",
    "{} blocks of a cluster launch along z against a threads_per_dimension limit of {}"};

Axes axes_of(const Extent& extent) { return {extent.x, extent.y, extent.z}; }

Verdict within(Size value, int64_t limit, const char* cause) {
  if (value.overflowed()) return Verdict::refuse("a size of the plan overflows 64 bits");
  return value.value() > limit ? Verdict::refuse(cause, value.value(), limit) : Verdict::accept();
}

Verdict check_grid(const Launch& launch, const DeviceDescription& device) {
  const Axes grid = axes_of(launch.grid);
  const std::array<int64_t, 3> limits = {device.limits.grid_x, device.limits.grid_y, device.limits.grid_z};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis] == 0) {
      return Verdict::refuse("the grid {} x {} x {} is empty", grid[0].value(), grid[1].value(), grid[2].value());
    }
    if (const Verdict verdict = within(grid[axis], limits[axis], kGridCauses[axis]); !verdict) return verdict;
  }
  return Verdict::accept();
}

Verdict check_block(const Launch& launch, const DeviceDescription& /*device*/) {
  const Size threads = launch.block.volume();
  if (threads == 0) return Verdict::refuse("a block has no threads");
  const int64_t compiled_for = launch.kernel->threads > 0 ? launch.kernel->threads : kMaxBlockThreads;
  const Verdict verdict =
      within(threads, std::min(compiled_for, kMaxBlockThreads), "a block has {} threads against a limit of {}");
  return verdict ? within(launch.block.z, kMaxBlockDepth, "block.z is {} against a limit of {}") : verdict;
}

Verdict check_cluster(const Launch& launch, const DeviceDescription& device) {
  const Size blocks = launch.cluster.volume();
  if (blocks == 0) return Verdict::refuse("a cluster has no blocks");
  const Verdict verdict =
      within(blocks, device.has_clusters() ? kMaxClusterBlocks : 1, "a cluster has {} blocks against a limit of {}");
  if (!verdict) return verdict;
  const Axes grid = axes_of(launch.grid);
  const Axes cluster = axes_of(launch.cluster);
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis].value() % cluster[axis].value() != 0) {
      return Verdict::refuse("a grid of {} blocks is not whole clusters of {}", grid[axis].value(),
                             cluster[axis].value());
    }
  }
  return Verdict::accept();
}

// HIP's two limits. As there, a cluster launch counts blocks against them, and any other launch threads.
Verdict check_thread_limits(const Launch& launch, const DeviceDescription& device) {
  const bool clustered = launch.cluster.volume() > 1;
  const Axes grid = axes_of(launch.grid);
  const Axes per_block = axes_of(clustered ? Extent{} : launch.block);
  const AxisCauses& causes = clustered ? kClusteredBlockCauses : kThreadCauses;
  Size total = 1;
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    const Size count = grid[axis] * per_block[axis];
    const Verdict verdict = within(count, device.limits.threads_per_dimension, causes[axis]);
    if (!verdict) return verdict;
    total = total * count;
  }
  return within(total, device.limits.threads_per_launch,
                clustered ? "{} blocks of a cluster launch against a threads_per_launch limit of {}"
                          : "{} threads against a threads_per_launch limit of {}");
}

Verdict check_shared_memory(const Launch& launch, const DeviceDescription& device) {
  return within(launch.shared_bytes + launch.kernel->static_shared_bytes, device.limits.shared_bytes,
                "a block needs {} bytes of shared memory against a limit of {}");
}

Verdict check_launch(const Launch& launch, const DeviceDescription& device) {
  if (launch.kernel == nullptr) return Verdict::refuse("the registry lacks one of its kernels");
  for (const auto check : {check_grid, check_block, check_cluster, check_thread_limits, check_shared_memory}) {
    if (const Verdict verdict = check(launch, device); !verdict) return verdict;
  }
  return Verdict::accept();
}

Verdict check_plan(const Plan& plan, const DeviceDescription& device, int64_t workspace_bytes) {
  if (plan.has_hidden_launches() && device.limits.launch_limit_lowered) {
    return Verdict::refuse("its launches cannot be seen, so a lowered launch limit cannot be held");
  }
  for (const Launch& launch : plan.launches()) {
    if (const Verdict verdict = check_launch(launch, device); !verdict) return verdict;
  }
  const Verdict verdict = within(plan.workspace_bytes(), device.limits.workspace_bytes,
                                 "it needs {} bytes of workspace against a limit of {}");
  if (!verdict) return verdict;
  return within(plan.workspace_bytes(), workspace_bytes, "it needs {} bytes of workspace against {} given");
}

ApprovedLaunch::Dimensions narrowed(const Extent& extent) {
  return {static_cast<uint32_t>(extent.x.value()), static_cast<uint32_t>(extent.y.value()),
          static_cast<uint32_t>(extent.z.value())};
}

}  // namespace

Verdict gate(const Plan& plan, const DeviceDescription& device, int64_t workspace_bytes, ApprovedPlan& approved) {
  approved.count_ = 0;
  approved.workspace_bytes_ = 0;
  if (const Verdict verdict = check_plan(plan, device, workspace_bytes); !verdict) return verdict;

  for (const Launch& launch : plan.launches()) {
    ApprovedLaunch& slot = approved.launches_[approved.count_++];
    slot.kernel_ = launch.kernel;
    slot.grid_ = narrowed(launch.grid);
    slot.block_ = narrowed(launch.block);
    slot.cluster_ = narrowed(launch.cluster);
    slot.shared_bytes_ = static_cast<uint32_t>(launch.shared_bytes.value());
    slot.may_start_early_ = launch.may_start_early;
  }
  approved.workspace_bytes_ = plan.workspace_bytes().value();
  approved.shortfall_ = plan.shortfall();
  return Verdict::accept();
}

int64_t capped_grid(Size wanted, int threads, const Limits& limits) {
  const int64_t by_threads = std::min(limits.threads_per_dimension, limits.threads_per_launch) / threads;
  return std::max<int64_t>(1, std::min({wanted.value(), limits.grid_x, by_threads}));
}

}  // namespace gs
