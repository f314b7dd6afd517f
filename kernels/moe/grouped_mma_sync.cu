// Grouped products on the tensor cores of every GPU but Hopper.
#include "kernels/gemm/sm80/kernel.h"
#include "kernels/gemm/tensor_core/scheduler.h"

using Args = gs::GroupedKernelArgs<gs::Sm80Args>;

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, gs::Tile::kMinBlocks)
    GS_ENTRY(const __grid_constant__ Args args) {
  using Scheduler = gs::GroupedScheduler<Args, 0>;
  Scheduler::init(args);
  gs::run_mma_gemm<Scheduler, gs::GroupedRows>(args);
}
