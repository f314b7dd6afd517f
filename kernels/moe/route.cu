// Logits to expert ids and weights, one warp per token.
#include "kernels/moe/token_router.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kRouteThreads) GS_ENTRY(const __grid_constant__ gs::RouteArgs args) {
  using namespace gs;
  extern __shared__ uint32_t keys[];
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();

  const int64_t warps = warp_count();
  for (int64_t token = blockIdx.x * warps + warp_index(); token < args.tokens; token += gridDim.x * warps) {
    TokenRouter(args, args.logits, args.logit_format, token * args.logit_stride)
        .route(token, keys + warp_index() * args.experts);
    __syncwarp();
  }
}
