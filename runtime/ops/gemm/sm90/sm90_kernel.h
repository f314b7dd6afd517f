#pragma once

#include "runtime/ops/gemm/tile/tile_kernel.h"

namespace gs {

// A Hopper cubin with its threads, its ring of stages and the cost of its main loop.
TileKernel sm90_kernel(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs, const GemmSpec& spec,
                       const DeviceDescription& device);

}  // namespace gs
