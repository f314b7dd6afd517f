#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"
#include "kernels/staging/realign_job.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 3) GS_ENTRY(const __grid_constant__ gs::RealignJob job) {
  gs::ptx::pdl_wait();
  gs::ptx::pdl_launch_dependents();
  gs::for_each_index(job.count(), job);
}
