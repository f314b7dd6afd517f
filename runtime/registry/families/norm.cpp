#include "kernels/args/norm.h"

#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily norm_family() {
  return {
      .name = "norm",
      .source = "norm/norm.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "input",
                 .label = "",
                 .choices = {"bf16", "fp16"},
                 .meaning = "the format of x, the residual and the weight"},
                {.key = "output",
                 .label = "to",
                 .choices = {"bf16", "fp16", "fp8", "fp8_row", "fp8_block", "int8", "nvfp4"},
                 .meaning = "the format that it writes"}},
      .supports_pdl = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kNormMaxThreads}; },
  };
}

}  // namespace gs
