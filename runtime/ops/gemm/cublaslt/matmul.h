#pragma once

#include <cstdint>
#include <vector>

#include "kernels/args/gemm_operands.h"
#include "runtime/ops/gemm/cublaslt/library.h"
#include "runtime/ops/gemm/spec/spec.h"

namespace gs::cublaslt {

cudaDataType_t data_type(Format format);

// One product in the library's terms, on the stack. It is column-major, so it computes the transpose: A is the weights,
// B the activations, and a row of D an output channel.
class Matmul {
 public:
  // The session, and operands that passed check_operands, outlive it.
  Matmul(const Session& session, const GemmSpec& spec, const GemmOperands& operands);

  // Dense operands that point nowhere useful, for choosing algorithms.
  static GemmOperands placeholders(const Session& session, const GemmSpec& spec, int64_t m);

  // The heuristic's answers, best first, among those that reduce in FP32.
  std::vector<cublasLtMatmulHeuristicResult_t> suggest(int most, int64_t workspace_bytes);

  // Throws unsupported if the algorithm cannot compute this with so much workspace.
  void require(const cublasLtMatmulAlgo_t& algorithm, int64_t workspace_bytes);

  void run(const cublasLtMatmulAlgo_t& algorithm, void* workspace, int64_t workspace_bytes, Stream stream);

 private:
  template <class Type>
  void set(cublasLtMatmulDescAttributes_t attribute, const Type& value);
  void describe(cublasLtMatrixLayoutOpaque_t& layout, Format format, int64_t width, int64_t rows, int64_t row_stride,
                int64_t batch_stride) const;
  void describe_scales();
  void describe_fp4_scales();
  void describe_bias();
  bool has_scalars_on_device() const;

  const Session& session_;
  const GemmSpec& spec_;
  const GemmOperands& operands_;
  cublasLtMatmulDescOpaque_t product_;
  cublasLtMatrixLayoutOpaque_t weights_;
  cublasLtMatrixLayoutOpaque_t x_;
  cublasLtMatrixLayoutOpaque_t addend_;
  cublasLtMatrixLayoutOpaque_t out_;
};

}  // namespace gs::cublaslt
