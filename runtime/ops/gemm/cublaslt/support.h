// Which products cuBLASLt computes exactly as gemmsmith/gemm.h defines them. Pure: the library is not loaded.
#pragma once

#include <cstdint>

#include "kernels/args/gemm_operands.h"
#include "runtime/hardware/device_description.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/plan/verdict.h"

namespace gs::cublaslt {

// In bytes: what dense rows give, up to 16. Algorithms are chosen for it, so every call must have it too.
struct Alignment {
  int64_t inputs = 0;
  int64_t output = 0;
};

Alignment alignment_of(const GemmSpec& spec);

// The library reads 128 x 128 scales in rows padded to a multiple of 4, and is silently wrong on any others.
int64_t padded_scale_stride(const GemmSpec& spec);

// NVFP4 by NVFP4, on Blackwell's block-scaled tensor cores. No GPU of ours can run it.
inline bool is_block_scaled_fp4(const GemmSpec& spec) {
  return spec.weights == Format::kNvfp4 && spec.activations == Format::kNvfp4;
}

Verdict check_spec(const GemmSpec& spec, const DeviceDescription& device);
Verdict check_m(const GemmSpec& spec, int64_t m);
Verdict check_operands(const GemmSpec& spec, const GemmOperands& operands);

}  // namespace gs::cublaslt
