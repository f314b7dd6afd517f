#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"
#include "kernels/staging/repack_job.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 2) GS_ENTRY(const __grid_constant__ gs::RepackJob job) {
  gs::ptx::pdl_wait();
  gs::ptx::pdl_launch_dependents();
  gs::for_each_index(job.count(), job);
}
