// Embedding permutes, for tensors whose rows are aligned to the vector.
#include "kernels/permute/move_rows.h"

extern "C" __global__ void __launch_bounds__(gs::kPermuteThreads, 4)
    GS_ENTRY(const __grid_constant__ gs::PermuteArgs args) {
  gs::move_rows<GS_VECTOR_BYTES, GS_TILE_M>(args);
}
