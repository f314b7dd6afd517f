#include "runtime/ops/gemm/cublaslt/support.h"

#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace gs::cublaslt {
namespace {

constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();
constexpr int64_t kVectorBytes = 16;

int64_t row_alignment(int64_t width, Format format) {
  return std::gcd(width % (2 * kVectorBytes) * bits_of(format) / 8, kVectorBytes);
}

bool lies_at_multiple(const void* pointer, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % static_cast<uintptr_t>(bytes) == 0;
}

Verdict check_rows(const void* data, int64_t row_stride, int64_t batch_stride, Format format, int64_t alignment) {
  if (row_stride > kMaxExtent) {
    return Verdict::refuse("cuBLASLt takes strides up to {}, but one is {}", kMaxExtent, row_stride);
  }
  if (!lies_at_multiple(data, alignment) || row_alignment(row_stride, format) < alignment ||
      row_alignment(batch_stride, format) < alignment) {
    return Verdict::refuse("cuBLASLt needs pointers and strides in multiples of {} bytes", alignment);
  }
  return Verdict::accept();
}

Verdict check_fp4_formats(const GemmSpec& spec, const DeviceDescription& device) {
  if (device.compute_capability < 100 || CUBLAS_VERSION < 120800) {
    return Verdict::refuse("cuBLASLt multiplies NVFP4 from compute capability 100 and CUDA 12.8 on");
  }
  if (spec.layout != Layout::kPlain || spec.weight_scale_layout != ScaleLayout::k128x4 ||
      spec.x_scale_layout != ScaleLayout::k128x4 || spec.batch > 1) {
    return Verdict::refuse("cuBLASLt needs NVFP4 in the plain layout, with 128x4 scales and without a batch");
  }
  if (!is_unscaled(spec.output)) return Verdict::refuse("cuBLASLt does not write this output format from NVFP4");
  if (const Alignment given = alignment_of(spec); std::min(given.inputs, given.output) < kVectorBytes) {
    return Verdict::refuse("cuBLASLt needs NVFP4 rows and output rows in multiples of 16 bytes, but N={} and K={}",
                           spec.n, spec.k);
  }
  return Verdict::accept();
}

Verdict check_formats(const GemmSpec& spec, const DeviceDescription& device) {
  if (is_block_scaled_fp4(spec)) return check_fp4_formats(spec, device);
  if (spec.main_loop() == MainLoop::kDecoded)
    return Verdict::refuse("cuBLASLt has no counterpart of these packed or 4-bit weights");
  if (spec.weights != spec.activations) return Verdict::refuse("cuBLASLt needs both inputs in one format");
  if (is_int8(spec.weights)) return Verdict::refuse("cuBLASLt does not scale INT8 sums by row and by token");
  const bool fp8 = spec.product().instruction == Element::kE4m3;
  if (spec.output != Format::kFp32 && !(fp8 ? is_16_bit(spec.output) : spec.output == spec.weights)) {
    return Verdict::refuse("cuBLASLt does not write this output format from these inputs");
  }
  const int capability = device.compute_capability;
  if (spec.weights == Format::kFp8 ? capability < 89 : fp8 && capability != 90) {
    return Verdict::refuse("cuBLASLt lacks this FP8 scaling at compute capability {}", capability);
  }
  if (fp8 && spec.weights != Format::kFp8 && CUBLAS_VERSION < 120900) {
    return Verdict::refuse("cuBLASLt has row and block scales from CUDA 12.9 on, and this build is older");
  }
  if (fp8 && spec.weights != Format::kFp8 && spec.batch > 1) {
    return Verdict::refuse("cuBLASLt has no row or block scales per product of a batch");
  }
  if (const Alignment given = alignment_of(spec); fp8 && std::min(given.inputs, given.output) < kVectorBytes) {
    return Verdict::refuse("cuBLASLt needs FP8 rows and output rows in multiples of 16 bytes, but N={} and K={}",
                           spec.n, spec.k);
  }
  return Verdict::accept();
}

Verdict check_epilogue(const GemmSpec& spec) {
  if (spec.nonlinearity != Nonlinearity::kNone || !std::isinf(spec.limit)) {
    return Verdict::refuse("cuBLASLt lacks this nonlinearity or clamp");
  }
  if (spec.bias == Bias::kToken) return Verdict::refuse("cuBLASLt has no bias per token");
  const bool needs_16_bits = spec.bias == Bias::kChannel && !is_16_bit(spec.weights);
  if (spec.bias != Bias::kNone && (spec.bias_format != spec.output || (needs_16_bits && !is_16_bit(spec.output)))) {
    return Verdict::refuse("cuBLASLt lacks this format of bias");
  }
  return Verdict::accept();
}

Verdict check_factors(const GemmSpec& spec, const Epilogue& epilogue) {
  const auto varies_by_batch = [&](const Factors& factors) {
    return factors.values != nullptr && spec.batch > 1 && factors.batch_stride != 0;
  };
  if (epilogue.out_scale != nullptr) return Verdict::refuse("cuBLASLt has no output scale for this format");
  for (const Factors* factors : {&epilogue.alpha, &epilogue.channel_scales, &epilogue.token_scales}) {
    if (varies_by_batch(*factors)) return Verdict::refuse("cuBLASLt has no scales per product of a batch");
  }
  for (const Factors* factors : {&epilogue.channel_scales, &epilogue.token_scales}) {
    const bool given = factors->values != nullptr;
    bool takes = !given;
    if (spec.weights == Format::kFp8) takes = !given || factors->step == 0;
    if (spec.weights == Format::kFp8Row) takes = given && factors->step == 1;
    if (!takes) return Verdict::refuse("cuBLASLt takes no channel or token scales but FP8's own");
    if (spec.weights == Format::kFp8Row && !lies_at_multiple(factors->values, kVectorBytes)) {
      return Verdict::refuse("cuBLASLt needs row scales aligned to 16 bytes");
    }
  }
  return Verdict::accept();
}

Verdict check_bias(const GemmSpec& spec, const Epilogue& epilogue) {
  if (epilogue.bias == nullptr) return Verdict::accept();
  if (spec.bias == Bias::kChannel && epilogue.beta != nullptr) {
    return Verdict::refuse("cuBLASLt cannot scale a bias per channel by beta");
  }
  if (spec.bias == Bias::kChannel && !lies_at_multiple(epilogue.bias, kVectorBytes)) {
    return Verdict::refuse("cuBLASLt needs its bias aligned to 16 bytes");
  }
  if (spec.bias == Bias::kElement && epilogue.bias_token_stride != epilogue.out_stride) {
    return Verdict::refuse("cuBLASLt needs a bias with the output's stride of {}, not {}", epilogue.out_stride,
                           epilogue.bias_token_stride);
  }
  return check_rows(epilogue.bias, 0, spec.batch > 1 ? epilogue.bias_batch_stride : 0, spec.output,
                    alignment_of(spec).output);
}

Verdict check_block_scales(const GemmOperands& operands) {
  if (operands.x.scales == nullptr || operands.weights.scales == nullptr) {
    return Verdict::refuse("cuBLASLt needs block scales for both inputs");
  }
  if (operands.x.scale_stride != operands.m || !lies_at_multiple(operands.x.scales, kVectorBytes)) {
    return Verdict::refuse("cuBLASLt needs activation scales aligned to 16 bytes, with a stride of M={}; it is {}",
                           operands.m, operands.x.scale_stride);
  }
  return Verdict::accept();
}

}  // namespace

Alignment alignment_of(const GemmSpec& spec) {
  return {row_alignment(spec.k, spec.weights), row_alignment(spec.n, spec.output)};
}

int64_t padded_scale_stride(const GemmSpec& spec) { return round_up(ceil_div(spec.k, 128), 4).value(); }

Verdict check_spec(const GemmSpec& spec, const DeviceDescription& device) {
  if (spec.batch_invariant) return Verdict::refuse("cuBLASLt's order of summation depends on M");
  if (spec.k == 0 || spec.n == 0 || std::max({spec.n, spec.k, spec.batch}) > kMaxExtent) {
    return Verdict::refuse("cuBLASLt takes sizes from 1 to {}, but N={}, K={} and the batch is {}", kMaxExtent, spec.n,
                           spec.k, spec.batch);
  }
  const Verdict verdict = check_formats(spec, device);
  return verdict ? check_epilogue(spec) : verdict;
}

Verdict check_m(const GemmSpec& spec, int64_t m) {
  if (m > kMaxExtent) return Verdict::refuse("cuBLASLt takes M up to {}, but it is {}", kMaxExtent, m);
  if (spec.weights == Format::kFp8Block && m % 4 != 0) {
    return Verdict::refuse("cuBLASLt's block scales need M in multiples of 4, but it is {}", m);
  }
  return Verdict::accept();
}

Verdict check_operands(const GemmSpec& spec, const GemmOperands& operands) {
  const Alignment alignment = alignment_of(spec);
  const Epilogue& epilogue = operands.epilogue;
  const int64_t batched = spec.batch > 1 ? 1 : 0;
  const Matrix& x = operands.x;
  const Matrix& weights = operands.weights;
  for (const Verdict& verdict : {
           check_rows(x.data, x.row_stride, batched * x.batch_stride, spec.weights, alignment.inputs),
           check_rows(weights.data, weights.row_stride, batched * weights.batch_stride, spec.weights, alignment.inputs),
           check_rows(epilogue.out, epilogue.out_stride, batched * epilogue.out_batch_stride, spec.output,
                      alignment.output),
           check_factors(spec, epilogue),
           check_bias(spec, epilogue),
       }) {
    if (!verdict) return verdict;
  }
  if (is_block_scaled_fp4(spec) &&
      !(lies_at_multiple(x.scales, kVectorBytes) && lies_at_multiple(weights.scales, kVectorBytes))) {
    return Verdict::refuse("cuBLASLt needs NVFP4 scales aligned to 16 bytes");
  }
  return spec.weights == Format::kFp8Block ? check_block_scales(operands) : Verdict::accept();
}

}  // namespace gs::cublaslt
