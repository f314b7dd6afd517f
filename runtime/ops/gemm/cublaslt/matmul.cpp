#include "runtime/ops/gemm/cublaslt/matmul.h"

#include "runtime/base/error.h"
#include "runtime/ops/gemm/cublaslt/support.h"

namespace gs::cublaslt {
namespace {

constexpr std::string_view kDescribing = "describing the product";

}  // namespace

cudaDataType_t data_type(Format format) {
#if CUBLAS_VERSION >= 120800
  if (format == Format::kNvfp4) return CUDA_R_4F_E2M1;
#endif
  if (is_fp8(format)) return CUDA_R_8F_E4M3;
  if (format == Format::kFp32) return CUDA_R_32F;
  return format == Format::kFp16 ? CUDA_R_16F : CUDA_R_16BF;
}

template <class Type>
void Matmul::set(cublasLtMatmulDescAttributes_t attribute, const Type& value) {
  session_.api.check(session_.api.cublasLtMatmulDescSetAttribute(&product_, attribute, &value, sizeof(Type)),
                     kDescribing);
}

Matmul::Matmul(const Session& session, const GemmSpec& spec, const GemmOperands& operands)
    : session_(session), spec_(spec), operands_(operands) {
  const Library& api = session.api;
  api.check(api.cublasLtMatmulDescInit_internal(&product_, sizeof product_, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            kDescribing);
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (has_scalars_on_device()) set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);

  const Epilogue& epilogue = operands.epilogue;
  describe(weights_, spec.weights, spec.k, spec.n, operands.weights.row_stride, operands.weights.batch_stride);
  describe(x_, spec.weights, spec.k, operands.m, operands.x.row_stride, operands.x.batch_stride);
  describe(out_, spec.output, spec.n, operands.m, epilogue.out_stride, epilogue.out_batch_stride);
  describe(addend_, spec.output, spec.n, operands.m, epilogue.out_stride,
           spec.bias == Bias::kElement ? epilogue.bias_batch_stride : epilogue.out_batch_stride);
  if (is_fp8(spec.weights)) describe_scales();
  if (is_block_scaled_fp4(spec)) describe_fp4_scales();
  if (spec.bias == Bias::kChannel && epilogue.bias != nullptr) describe_bias();
}

GemmOperands Matmul::placeholders(const Session& session, const GemmSpec& spec, int64_t m) {
  GemmOperands operands = {};
  operands.m = m;
  operands.x.row_stride = spec.k;
  operands.x.batch_stride = m * spec.k;
  operands.x.scales = session.zero();
  operands.weights.row_stride = spec.k;
  operands.weights.batch_stride = spec.n * spec.k;
  operands.weights.scales = session.zero();
  Epilogue& epilogue = operands.epilogue;
  epilogue.out_stride = spec.n;
  epilogue.out_batch_stride = m * spec.n;
  epilogue.channel_scales.values = session.zero();
  epilogue.token_scales.values = session.zero();
  epilogue.bias = session.zero();
  epilogue.bias_batch_stride = spec.bias == Bias::kElement ? m * spec.n : spec.n;
  return operands;
}

bool Matmul::has_scalars_on_device() const {
  const Epilogue& epilogue = operands_.epilogue;
  return epilogue.alpha.values != nullptr || (spec_.bias == Bias::kElement && epilogue.beta != nullptr);
}

void Matmul::describe(cublasLtMatrixLayoutOpaque_t& layout, Format format, int64_t width, int64_t rows,
                      int64_t row_stride, int64_t batch_stride) const {
  const Library& api = session_.api;
  api.check(
      api.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, data_type(format), static_cast<uint64_t>(width),
                                            static_cast<uint64_t>(rows), row_stride),
      kDescribing);
  if (spec_.batch == 1) return;
  const auto count = static_cast<int32_t>(spec_.batch);
  api.check(api.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count),
            kDescribing);
  api.check(api.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batch_stride,
                                                 sizeof batch_stride),
            kDescribing);
}

void Matmul::describe_scales() {
  const bool blocks = spec_.weights == Format::kFp8Block;
  const void* weight_scales = blocks ? operands_.weights.scales : operands_.epilogue.channel_scales.values;
  const void* x_scales = blocks ? operands_.x.scales : operands_.epilogue.token_scales.values;
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weight_scales);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, x_scales);
  if (spec_.weights == Format::kFp8) return;
#if CUBLAS_VERSION >= 120900
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
      blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
      blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
#endif
}

void Matmul::describe_fp4_scales() {
#if CUBLAS_VERSION >= 120800
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands_.weights.scales);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands_.x.scales);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
#endif
}

void Matmul::describe_bias() {
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands_.epilogue.bias);
  if (spec_.batch > 1) set(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, operands_.epilogue.bias_batch_stride);
}

std::vector<cublasLtMatmulHeuristicResult_t> Matmul::suggest(int most, int64_t workspace_bytes) {
  const Library& api = session_.api;
  const std::string_view doing = "choosing an algorithm";
  cublasLtMatmulPreferenceOpaque_t preference;
  api.check(api.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference), doing);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    api.check(api.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value), doing);
  };
  const Alignment alignment = alignment_of(spec_);
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<uint32_t>(alignment.inputs));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(alignment.inputs));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, static_cast<uint32_t>(alignment.output));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, static_cast<uint32_t>(alignment.output));

  std::vector<cublasLtMatmulHeuristicResult_t> found(static_cast<size_t>(most));
  int count = 0;
  const cublasStatus_t status = api.cublasLtMatmulAlgoGetHeuristic(
      session_.handle.get(), &product_, &weights_, &x_, &addend_, &out_, &preference, most, found.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  api.check(status, doing);
  found.resize(static_cast<size_t>(count));
  return found;
}

void Matmul::require(const cublasLtMatmulAlgo_t& algorithm, int64_t workspace_bytes) {
  const Library& api = session_.api;
  cublasLtMatmulHeuristicResult_t result = {};
  api.check(api.cublasLtMatmulAlgoCheck(session_.handle.get(), &product_, &weights_, &x_, &addend_, &out_, &algorithm,
                                        &result),
            "checking an algorithm");
  if (result.workspaceSize > static_cast<size_t>(workspace_bytes)) {
    fail(ErrorKind::kUnsupported, "the algorithm needs {} bytes of workspace at M={}, against {} planned",
         result.workspaceSize, operands_.m, workspace_bytes);
  }
}

void Matmul::run(const cublasLtMatmulAlgo_t& algorithm, void* workspace, int64_t workspace_bytes, Stream stream) {
  static constexpr float kHostZero = 0;
  static constexpr float kHostOne = 1;
  const float* zero = has_scalars_on_device() ? session_.zero() : &kHostZero;
  const float* one = has_scalars_on_device() ? session_.one() : &kHostOne;
  const Epilogue& epilogue = operands_.epilogue;
  const bool adds = spec_.bias == Bias::kElement && epilogue.bias != nullptr;
  const float* alpha = epilogue.alpha.values != nullptr ? epilogue.alpha.values : one;
  const float* beta = epilogue.beta != nullptr ? epilogue.beta : one;
  session_.api.check(
      session_.api.cublasLtMatmul(session_.handle.get(), &product_, alpha, operands_.weights.data, &weights_,
                                  operands_.x.data, &x_, adds ? beta : zero, adds ? epilogue.bias : epilogue.out,
                                  adds ? &addend_ : &out_, epilogue.out, &out_, &algorithm, workspace,
                                  static_cast<size_t>(workspace_bytes), static_cast<cudaStream_t>(stream)),
      "multiplying");
}

}  // namespace gs::cublaslt
