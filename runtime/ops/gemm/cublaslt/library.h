#pragma once

#include <cublasLt.h>

#include <memory>
#include <string_view>

#include "runtime/device/cuda_device.h"

namespace gs::cublaslt {

// The "_internal" ones are what the header's own inline functions call, to set up descriptors on the stack.
#define GS_CUBLASLT_FUNCTIONS(X)           \
  X(cublasLtCreate)                        \
  X(cublasLtDestroy)                       \
  X(cublasLtGetVersion)                    \
  X(cublasLtGetStatusName)                 \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)      \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulAlgoInit)                \
  X(cublasLtMatmulAlgoCheck)               \
  X(cublasLtMatmulAlgoConfigGetAttribute)  \
  X(cublasLtMatmulAlgoConfigSetAttribute)

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name being declared
#define GS_CUBLASLT_MEMBER(function) decltype(&::function) function = nullptr;
  GS_CUBLASLT_FUNCTIONS(GS_CUBLASLT_MEMBER)
#undef GS_CUBLASLT_MEMBER

  // Throws unsupported where the library declined and launched nothing, otherwise a system error.
  void check(cublasStatus_t status, std::string_view doing) const;
};

// Opens the library, which is hundreds of megabytes, on first use. Throws unsupported if it is not installed.
const Library& library();

// The library's state in one context. The device owns it.
struct Session {
  static const Session& of(CudaDevice& device);

  const Library& api;
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle;
  Memory constants;  // alpha and beta are both on the device or both on the host

  const float* zero() const { return reinterpret_cast<const float*>(constants.get()); }
  const float* one() const { return zero() + 4; }  // aligned to 16 bytes
};

}  // namespace gs::cublaslt
