#include "kernels/args/quantize.h"

#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily quantize_family() {
  return {
      .name = "quantize",
      .source = "quantize/quantize.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .argument_version = 2,
      .supports_pdl = true,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kQuantizeMaxThreads}; },
  };
}

KernelFamily widen_family() {
  return {
      .name = "widen",
      .source = "quantize/widen.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .supports_pdl = true,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace gs
