// The permutes' last fallback: one number at a time, at any alignment and on any grid and block.
#include "kernels/permute/move_rows.h"

extern "C" __global__ void __launch_bounds__(gs::kPermuteThreads)
    GS_ENTRY(const __grid_constant__ gs::PermuteArgs args) {
  if (args.format == gs::Format::kFp32) {
    gs::move_rows<4, gs::kGenericPermuteRows>(args);
  } else {
    gs::move_rows<2, gs::kGenericPermuteRows>(args);
  }
}
