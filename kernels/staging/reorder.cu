#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"
#include "kernels/staging/reorder_job.h"

extern "C" __global__ void __launch_bounds__(gs::kJobThreads) GS_ENTRY(const __grid_constant__ gs::ReorderJob job) {
  // In a layer the kernels after this one take the routing to be complete.
  if (job.slots.ids == nullptr) gs::ptx::pdl_launch_dependents();
  gs::ptx::pdl_wait();
  gs::ptx::pdl_launch_dependents();
  gs::for_each_index(job.count(), job);
}
