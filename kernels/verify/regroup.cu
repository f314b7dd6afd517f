#include "kernels/primitives/grid_stride.h"
#include "kernels/verify/regroup.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads)
    GS_ENTRY(const __grid_constant__ gs::verify::Regroup job) {
  gs::for_each_index(job.count(), job);
}
