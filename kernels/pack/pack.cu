#include "kernels/pack/pack_job.h"
#include "kernels/primitives/grid_stride.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 1) GS_ENTRY(const __grid_constant__ gs::PackJob job) {
  gs::for_each_index(job.count(), job);
}
