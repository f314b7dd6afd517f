#include "runtime/ops/moe/steps/small_kernels.h"

#include <algorithm>

#include "kernels/args/generic_tile_shape.h"
#include "runtime/plan/grid_stride.h"

namespace gs {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr int64_t kStepBlocksPerSm = 16;

// A warp to an item, as far as the device and the limits go.
Launch warp_per_item(const Kernel* kernel, Size items, int most_threads, const DeviceDescription& device) {
  const int threads = threads_within_limits(most_threads, kWarpSize, device.limits);
  const Size blocks = std::min(ceil_div(items, threads / kWarpSize), Size(device.sm_count) * kStepBlocksPerSm);
  return {.kernel = kernel, .grid = {capped_grid(blocks, threads, device.limits)}, .block = {threads}};
}

// Every block of a sort or a tile map does most of the work again, so there are few.
Launch few_blocks(const Kernel* kernel, int64_t rows, int64_t experts, const DeviceDescription& device) {
  constexpr int64_t kRowsPerBlock = 2 * int64_t{kSortThreads};
  const int64_t wanted = std::min<int64_t>(round_up(std::max(rows, experts), kWarpSize).value(), kSortThreads);
  const int threads = threads_within_limits(static_cast<int>(wanted), kWarpSize, device.limits);
  const int64_t blocks = std::min<int64_t>(ceil_div(rows, kRowsPerBlock), device.sm_count / 2);
  return {.kernel = kernel, .grid = {capped_grid(blocks, threads, device.limits)}, .block = {threads}};
}

}  // namespace

Launch route_launch(const Kernel* kernel, int64_t tokens, int64_t experts, const DeviceDescription& device) {
  Launch launch = warp_per_item(kernel, tokens, kRouteThreads, device);
  launch.shared_bytes = launch.block.x.value() / kWarpSize * experts * kWordBytes;
  return launch;
}

Launch tile_map_launch(const Kernel* kernel, int64_t rows, int64_t experts, const DeviceDescription& device) {
  Launch launch = few_blocks(kernel, rows, experts, device);
  launch.shared_bytes = experts * kWordBytes;
  return launch;
}

Launch copy_rows_launch(const Kernel* kernel, int64_t slots, const DeviceDescription& device) {
  return warp_per_item(kernel, slots, kCopyRowsThreads, device);
}

Launch finalize_launch(const Kernel* kernel, int64_t tokens, int64_t hidden, const DeviceDescription& device) {
  const Size items = Size(tokens) * ceil_div(hidden, int64_t{kWarpSize} * kFinalizeWidth);
  Launch launch =
      warp_per_item(kernel, items, items > Size(device.sm_count) * 8 ? kFinalizeThreads : 2 * kWarpSize, device);
  if (launch.block.x == kFinalizeThreads)
    launch.grid.x = std::min(launch.grid.x, Size(device.sm_count) * kFinalizeBlocksPerSm);
  return launch;
}

SortLaunch sort_launch(const Kernel* kernel, int64_t slots, int64_t experts, const DeviceDescription& device) {
  constexpr int64_t kMostTableBytes = 40 << 10;
  constexpr int64_t kStaticBytes = 512;
  Launch launch = few_blocks(kernel, slots, experts, device);
  const int64_t tables = std::min(kMostTableBytes, device.limits.shared_bytes - kStaticBytes) / (experts * kWordBytes);
  const int64_t warps =
      std::max<int64_t>(1, std::min({launch.block.x.value() / kWarpSize, ceil_div(slots, kWarpSize), tables - 2}));
  launch.shared_bytes = (warps + 2) * experts * kWordBytes;
  return {launch, static_cast<int32_t>(warps)};
}

}  // namespace gs
