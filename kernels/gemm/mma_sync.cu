// Dense and batched products on the tensor cores of every GPU but Hopper.
#include "kernels/gemm/sm80/kernel.h"
#include "kernels/gemm/tensor_core/scheduler.h"

using Args = gs::DenseKernelArgs<gs::Sm80Args>;

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, gs::Tile::kMinBlocks)
    GS_ENTRY(const __grid_constant__ Args args) {
  gs::run_mma_gemm<gs::DenseScheduler<Args>, gs::DenseRows>(args);
}
