#include "kernels/primitives/grid_stride.h"
#include "kernels/verify/experts.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads)
    GS_ENTRY(const __grid_constant__ gs::verify::ExpertsJob job) {
  gs::for_each_index(job.count(), job);
}
