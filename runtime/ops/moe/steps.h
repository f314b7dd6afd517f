// The small steps around a grouped product: their launches, and their counterparts on the host.
#pragma once

#include <cstddef>

#include "kernels/args/moe.h"
#include "kernels/args/quantize.h"
#include "runtime/device/device.h"
#include "runtime/plan/plan.h"

namespace gs {

Launch route_launch(const Kernel* kernel, int64_t tokens, int64_t experts, const DeviceDescription& device);
Launch tile_map_launch(const Kernel* kernel, int64_t rows, int64_t experts, const DeviceDescription& device);
Launch copy_rows_launch(const Kernel* kernel, int64_t slots, const DeviceDescription& device);
Launch finalize_launch(const Kernel* kernel, int64_t tokens, int64_t hidden, const DeviceDescription& device);

struct SortLaunch {
  Launch launch;
  int32_t ranking_warps;
};
SortLaunch sort_launch(const Kernel* kernel, int64_t slots, int64_t experts, const DeviceDescription& device);

void run_on_host(Device& device, const RouteArgs& args);
void run_on_host(Device& device, const SortArgs& args);
void run_on_host(Device& device, const TileMapArgs& args);
void run_on_host(Device& device, const GenericGroupedArgs& args);
void run_on_host(Device& device, const QuantizeArgs& args);
void run_on_host(Device& device, const FinalizeArgs& args);

// Runs a call's steps, in the order in which they were planned. The host's plan has no launches.
class StepRunner {
 public:
  StepRunner(Device& device, const ApprovedPlan& approved, Queue queue)
      : device_(device), approved_(approved), queue_(queue) {}

  template <class Args>
  void launch(const Args& args) {
    device_.launch(approved_.launches()[next_++], args, queue_);
  }

  template <class Args>
  void run(const Args& args) {
    if (device_.description().is_host()) return run_on_host(device_, args);
    launch(args);
  }

 private:
  Device& device_;
  const ApprovedPlan& approved_;
  Queue queue_;
  size_t next_ = 0;
};

// A piece of a workspace. While planning the workspace may be null, and the result is then only checked for alignment.
template <class Type>
Type* workspace_piece(std::byte* workspace, Size offset) {
  return reinterpret_cast<Type*>(reinterpret_cast<uintptr_t>(workspace) + static_cast<uintptr_t>(offset.value()));
}

}  // namespace gs
