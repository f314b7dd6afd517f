#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily verify_family() {
  return {
      .name = "verify",
      .source = "verify/verify.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "job",
                 .label = "job",
                 .choices = {"fill", "product", "compare", "quantization", "normalization"},
                 .meaning = "making test data, a reference or the comparison"}},
      .argument_version = 2,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace gs
