#pragma once

#include "runtime/ops/gemm/tile/tile_kernel.h"

namespace gs {

// An mma.sync cubin with its threads, its ring of stages and the cost of its main loop.
TileKernel sm80_kernel(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs, const GemmSpec& spec,
                       const DeviceDescription& device);

}  // namespace gs
