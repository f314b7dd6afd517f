#include "runtime/device/driver.h"

#include "runtime/base/error.h"
#include "runtime/device/shared_library.h"

namespace gs {
namespace {

// A driver may be newer than the headers, which name these from CUDA 12.8 on.
constexpr int kErrorContained = 226;
constexpr int kErrorTensorMemoryLeak = 721;

bool is_sticky(CUresult result) {
  switch (static_cast<int>(result)) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case kErrorContained:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case kErrorTensorMemoryLeak:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE: return true;
    default: return false;
  }
}

Driver open_driver() {
  const SharedLibrary library("the CUDA driver", {"libcuda.so.1"});
  Driver api;
#define GS_BIND(function) library.bind(api.function, GS_SYMBOL(function));
  GS_DRIVER_FUNCTIONS(GS_BIND)
#undef GS_BIND
  library.bind(api.capture_info, "cuStreamGetCaptureInfo_v3");
  library.bind_if_present(api.stream_contexts, "cuStreamGetCtx_v2");

  int version = 0;
  api.check(api.cuDriverGetVersion(&version), "reading the driver's version");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorKind::kSystem,
         "the driver supports CUDA {}.{}, but this build's kernels need CUDA {}: upgrade the driver", version / 1000,
         version % 1000 / 10, CUDA_VERSION / 1000);
  }
  api.check(api.cuInit(0), "starting");
  return api;
}

}  // namespace

void Driver::raise(CUresult result, std::string_view doing) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &meaning);
  const std::string message =
      fmt::format("CUDA failed while {}: {} ({} {})", doing, meaning != nullptr ? meaning : "unknown error",
                  name != nullptr ? name : "error", static_cast<int>(result));
  if (!is_sticky(result)) throw Error(ErrorKind::kSystem, message);
  fail(ErrorKind::kDeviceLost,
       "{}. The fault may be an earlier launch's. The context is lost, so no fallback can help: restart the process",
       message);
}

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

}  // namespace gs
