// The time of a tensor-core kernel, from its tile, its main loop's cycles and the device's KernelCosts.
#pragma once

#include "runtime/ops/gemm/tile/dense_grid.h"

namespace gs {

double usable_sm_fraction(const TileKernel& tile, const KernelCosts& costs);

// Of one stage of one block, while this many share the SM; and of reducing and storing a tile's accumulators.
double tile_step_us(const TileKernel& tile, double blocks_together, const KernelCosts& costs);
double tile_epilogue_us(const TileKernel& tile, const KernelCosts& costs);

struct DenseLoad {
  int64_t m = 0;
  int64_t batch = 1;
  bool lets_next_kernel_pile_up = false;  // it starts early, on the few SMs that this grid leaves free
};

// Whether a long product keeps up only while the L2 delivers nearly all that it can. Inside vLLM on an H100, two such
// tactics took 13% and 21% longer than the tuner had measured.
bool strains_l2(const TileKernel& tile, const DenseGrid& grid, int64_t m, const DeviceDescription& device);

// The mean of the overlapped and the isolated time.
double estimate_dense_us(const TileKernel& tile, const DenseGrid& grid, const DenseLoad& load,
                         const DeviceDescription& device);

}  // namespace gs
