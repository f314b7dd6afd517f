// Plain NVFP4 weights times NVFP4 activations, on any grid. A thread always has its next step's loads in flight while
// it sums the last, and workers never wait for each other.
#include "kernels/gemv/fp4/accumulator.h"
#include "kernels/gemv/fp4/loader.h"
#include "kernels/primitives/pdl.h"

extern "C" __global__ void __launch_bounds__(gs::kGemvThreads, gs::kFp4GemvBlocksPerSm)
    GS_ENTRY(const __grid_constant__ gs::Fp4GemvArgs args) {
  using namespace gs;
  __shared__ Fp4Accumulator::WarpSums warp_sums;
  Fp4Loader loader(args);
  Fp4Accumulator accumulator(args, warp_sums);
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();

  // All of a thread's loads count on one scoreboard, so a step must have arrived before the next is asked for. The copy
  // makes it so.
  Fp4Step arriving;
  bool is_arriving = loader.next(arriving);
  while (!accumulator.is_done()) {
    const Fp4Step step = arriving;
    const bool exists = is_arriving;
    is_arriving = loader.next(arriving);
    accumulator.accumulate(step, exists);
  }
}
