#include "kernels/pack/lossless_jobs.h"
#include "kernels/primitives/grid_stride.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 4)
    GS_ENTRY(const __grid_constant__ gs::LosslessUnpackJob job) {
  gs::for_each_index(job.count(), job);
}
