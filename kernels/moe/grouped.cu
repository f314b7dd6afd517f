// Grouped products on the tensor cores.
#define GS_LOADER_WARPS GS_NUM_LOADER_WARPS

#include "kernels/gemm/sm90/quantizing_loader.h"
#include "kernels/gemm/tensor_core/kernel.h"
#include "kernels/gemm/tensor_core/scheduler.h"

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, gs::Tile::kMinBlocks)
    GS_ENTRY(const __grid_constant__ gs::GroupedArgs args) {
  using Scheduler = gs::GroupedScheduler<gs::GroupedArgs, gs::kLeadingThread>;
  Scheduler::init(args);
#if GS_QUANTIZE_TOKENS
  gs::run_tensor_core_gemm<Scheduler, gs::QuantizingTokens>(args);
#else
  gs::run_tensor_core_gemm<Scheduler, gs::GatheredTokens>(args);
#endif
}
