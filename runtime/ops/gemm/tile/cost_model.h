#pragma once

#include "runtime/ops/gemm/tile/dense_grid.h"

namespace gs {

double usable_share_of_sms(const TileKernel& tile);

// Of one stage of one block, while this many share the SM; and of joining and storing a tile's sums.
double tile_step_us(const TileKernel& tile, double blocks_together);
double tile_finish_us(const TileKernel& tile);

struct DenseLoad {
  int64_t m = 0;
  int64_t batch = 1;
  bool lets_successor_pile_up = false;  // it starts early, on the few SMs that this grid leaves free
};

// The mean of the overlapped and the isolated time.
double estimate_dense_us(const TileKernel& tile, const DenseGrid& grid, const DenseLoad& load,
                         const DeviceDescription& device);

}  // namespace gs
