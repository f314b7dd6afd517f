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
void run_on_host(Device& device, const FinalizeArgs& args);

}  // namespace gs
