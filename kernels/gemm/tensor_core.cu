// Dense and batched products on the tensor cores.
#include "kernels/gemm/tensor_core/kernel.h"
#include "kernels/gemm/tensor_core/scheduler.h"

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, gs::Tile::kMinBlocks)
    GS_ENTRY(const __grid_constant__ gs::DenseArgs args) {
  gs::run_tensor_core_gemm<gs::DenseScheduler<gs::DenseArgs>, gs::ContiguousTokens>(args);
}
