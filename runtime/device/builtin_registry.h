#pragma once

#include "runtime/registry/registry.h"

namespace gs {

// The kernels of configs/kernels, which the build embeds.
const Registry& builtin_registry();

}  // namespace gs
