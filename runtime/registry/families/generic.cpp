#include "kernels/args/generic_tile_shape.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily generic_family() {
  return {
      .name = "generic",
      .source = "gemm/generic.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .argument_version = 2,
      .supports_pdl = true,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kGenericThreads}; },
  };
}

}  // namespace gs
