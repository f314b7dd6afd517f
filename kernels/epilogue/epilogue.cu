#include "kernels/epilogue/epilogue_job.h"
#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 4) GS_ENTRY(const __grid_constant__ gs::EpilogueJob job) {
  gs::ptx::pdl_wait();
  gs::ptx::pdl_launch_dependents();
  gs::for_each_index(job.count(), job);
}
