#pragma once

#include <cuda.h>

#include <string_view>

namespace gs {

// cuda.h renames some of these to their current versions, both here and wherever they are called.
#define GS_DRIVER_FUNCTIONS(X)                   \
  X(cuInit)                                      \
  X(cuDriverGetVersion)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetUuid)                             \
  X(cuDeviceGetAttribute)                        \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDevicePrimaryCtxRelease)                   \
  X(cuCtxCreate)                                 \
  X(cuCtxDestroy)                                \
  X(cuCtxGetCurrent)                             \
  X(cuCtxGetId)                                  \
  X(cuCtxSynchronize)                            \
  X(cuCtxGetDevice)                              \
  X(cuCtxPushCurrent)                            \
  X(cuCtxPopCurrent)                             \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemAllocAsync)                             \
  X(cuMemFreeAsync)                              \
  X(cuDeviceGetDefaultMemPool)                   \
  X(cuMemPoolSetAttribute)                       \
  X(cuMemPoolGetAttribute)                       \
  X(cuMemGetInfo)                                \
  X(cuMemsetD8Async)                             \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemcpy2DAsync)                             \
  X(cuMemcpyDtoHAsync)                           \
  X(cuModuleLoadData)                            \
  X(cuModuleUnload)                              \
  X(cuModuleGetFunction)                         \
  X(cuFuncLoad)                                  \
  X(cuFuncGetParamInfo)                          \
  X(cuFuncGetAttribute)                          \
  X(cuFuncSetAttribute)                          \
  X(cuLaunchKernelEx)                            \
  X(cuTensorMapEncodeTiled)                      \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamGetCtx)                              \
  X(cuStreamQuery)                               \
  X(cuStreamSynchronize)                         \
  X(cuStreamWaitEvent)                           \
  X(cuStreamBeginCapture)                        \
  X(cuStreamEndCapture)                          \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventRecord)                               \
  X(cuEventSynchronize)                          \
  X(cuEventElapsedTime)                          \
  X(cuGraphInstantiate)                          \
  X(cuUserObjectCreate)                          \
  X(cuGraphRetainUserObject)                     \
  X(cuGraphUpload)                               \
  X(cuGraphLaunch)                               \
  X(cuGraphExecDestroy)                          \
  X(cuGraphDestroy)

// The functions of libcuda, which is opened at run time so that everything else works without it.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name being declared
#define GS_DRIVER_MEMBER(function) decltype(&::function) function = nullptr;
  GS_DRIVER_FUNCTIONS(GS_DRIVER_MEMBER)
#undef GS_DRIVER_MEMBER

  // cuStreamGetCaptureInfo_v3, which the headers of CUDA 12 and 13 declare under different names.
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                           const CUgraphEdgeData**, size_t*) = nullptr;

  // cuStreamGetCtx_v2, which also takes a green context's stream. Null in a driver for CUDA 12.4.
  CUresult (*stream_contexts)(CUstream, CUcontext*, CUgreenCtx*) = nullptr;

  // Throws unless `result` is success: device lost for a sticky error, otherwise a system error. `doing` completes
  // "CUDA failed while ...".
  void check(CUresult result, std::string_view doing) const {
    if (result != CUDA_SUCCESS) raise(result, doing);
  }
  [[noreturn]] void raise(CUresult result, std::string_view doing) const;
};

// Opens and initialises the driver on first use. Throws a system error that says why there is none.
const Driver& driver();

}  // namespace gs
