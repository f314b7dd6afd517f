#pragma once

#include "gemmsmith/registry.h"
#include "runtime/registry/registry.h"

namespace gs {

// The kernels of configs/kernels, which the build embeds.
inline const Registry& builtin_registry() {
  static const Registry registry = [] {
    size_t size = 0;
    const char* bytes = gemmsmith_builtin_registry(&size);
    return Registry({bytes, size}, "the built-in registry");
  }();
  return registry;
}

}  // namespace gs
