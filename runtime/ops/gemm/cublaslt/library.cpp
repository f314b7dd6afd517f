#include "runtime/ops/gemm/cublaslt/library.h"

#include <array>

#include "runtime/base/error.h"
#include "runtime/device/cublaslt_loader.h"

namespace gs::cublaslt {
namespace {

Library open_library() {
  const SharedLibrary opened = load_cublaslt();
  Library api;
#define GS_BIND(function) opened.bind(api.function, #function);
  GS_CUBLASLT_FUNCTIONS(GS_BIND)
#undef GS_BIND
  return api;
}

std::shared_ptr<void> start_session(CudaDevice& device) {
  const Library& api = library();
  const ContextScope scope = device.bind();
  constexpr std::array<float, 5> kConstants = {0, 0, 0, 0, 1};
  Memory constants = device.allocate(sizeof kConstants);
  device.upload(constants.get(), kConstants.data(), sizeof kConstants, CU_STREAM_PER_THREAD);
  cublasLtHandle_t handle = nullptr;
  api.check(api.cublasLtCreate(&handle), "starting");
  return std::make_shared<Session>(Session{api, {handle, api.cublasLtDestroy}, std::move(constants)});
}

}  // namespace

void Library::check(cublasStatus_t status, std::string_view doing) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const bool declined = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
                        status == CUBLAS_STATUS_ARCH_MISMATCH;
  fail(declined ? ErrorKind::kUnsupported : ErrorKind::kSystem, "cuBLASLt {} while {}: {}",
       declined ? "declined" : "failed", doing, cublasLtGetStatusName(status));
}

const Library& library() {
  try {
    static const Library api = open_library();
    return api;
  } catch (const Error& error) {
    throw Error(ErrorKind::kUnsupported, error.what());
  }
}

const Session& Session::of(CudaDevice& device) {
  return *static_cast<const Session*>(device.vendor_state([&] { return start_session(device); }).get());
}

}  // namespace gs::cublaslt
