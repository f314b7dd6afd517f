#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily pack_family() {
  return {
      .name = "pack",
      .source = "pack/pack.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .argument_version = 2,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace gs
