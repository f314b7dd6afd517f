// Copies each slot's row of x, and its FP8 scales, to its sorted place: a warp to a slot.
#include "kernels/args/moe.h"
#include "kernels/moe/warp.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kCopyRowsThreads)
    GS_ENTRY(const __grid_constant__ gs::CopyRowsArgs args) {
  using namespace gs;
  ptx::pdl_wait();
  ptx::pdl_launch_dependents();

  const int64_t slots = int64_t{args.tokens} * args.top_k;
  const int64_t warps = warp_count();
  for (int64_t slot = blockIdx.x * warps + warp_index(); slot < slots; slot += gridDim.x * warps) {
    const int64_t row = args.row_of_slot[slot];
    if (row < 0) continue;
    const int64_t token = static_cast<int32_t>(slot) / args.top_k;
    const auto* from = reinterpret_cast<const uint4*>(args.x + token * args.x_stride_bytes);
    auto* to = reinterpret_cast<uint4*>(args.rows + row * args.row_stride_bytes);
    constexpr int kInFlight = 4;
    for (int64_t first = lane_index(); first * 16 < args.row_bytes; first += kInFlight * kLanes) {
      uint4 held[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if ((first + i * kLanes) * 16 < args.row_bytes) held[i] = from[first + i * kLanes];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if ((first + i * kLanes) * 16 < args.row_bytes) to[first + i * kLanes] = held[i];
      }
    }
    for (int64_t block = lane_index(); block < args.scales_per_row; block += kLanes) {
      args.row_scales[block * slots + row] = args.scales[block * args.tokens + token];
    }
  }
}
