#pragma once

#include "kernels/args/portable.h"

namespace gs {

// The driver's CUtensorMap, without its header.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

}  // namespace gs
