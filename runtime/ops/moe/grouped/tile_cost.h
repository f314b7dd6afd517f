#pragma once

#include "runtime/ops/gemm/tile/tile_kernel.h"
#include "runtime/registry/families/grouped.h"

namespace gs {

// What a grouped kernel is expected to meet.
struct GroupedLoad {
  double rows = 0;
  double experts = 0;  // that have any
  double tiles = 0;
  double weight_tiles = 0;
  GroupedSchedule schedule = GroupedSchedule::kStatic;
  bool splits_k = false;
  bool gathers = false;
};

double estimate_grouped_us(const TileKernel& tile, const GroupedLoad& load, const DeviceDescription& device);

}  // namespace gs
