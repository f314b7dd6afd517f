// The CUDA-core product for a few tokens.
#include "kernels/gemv/gemv_block.h"
#include "kernels/gemv/packed_product.h"
#include "kernels/gemv/plain_product.h"

namespace gs {

template <Format kWeights, Layout kLayout>
GS_DEVICE void run_gemv_on(const GemvArgs& args) {
  if constexpr (kLayout == Layout::kPacked) {
    run_gemv<PackedProduct<kWeights, GS_TILE_M>>(args);
  } else {
    run_gemv<PlainProduct<kWeights, GS_TILE_M>>(args);
  }
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kGemvThreads, 2) GS_ENTRY(const __grid_constant__ gs::GemvArgs args) {
  gs::run_gemv_on<gs::Format::GS_WEIGHTS, gs::Layout::GS_LAYOUT>(args);
}
