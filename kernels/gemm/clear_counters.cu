#include "kernels/args/tensor_core_args.h"
#include "kernels/primitives/pdl.h"

// One block zeroes Stream-K's counters, since a workspace may hold anything. Unlike a memset, it can overlap.
extern "C" __global__ void GS_ENTRY(const gs::ClearCountersArgs args) {
  gs::ptx::pdl_launch_dependents();
  gs::ptx::pdl_wait();
  for (int i = static_cast<int>(threadIdx.x); i < args.count; i += static_cast<int>(blockDim.x)) args.counters[i] = 0;
}
