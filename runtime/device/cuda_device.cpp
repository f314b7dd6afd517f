#include "runtime/device/cuda_device.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/device/cuda_description.h"

namespace gs {
namespace {

CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUstream cuda_stream(Stream stream) { return static_cast<CUstream>(stream); }

// Null where the GPU has none.
CUmemoryPool retaining_pool(const Driver& api, CUdevice device) {
  CUmemoryPool pool = nullptr;
  if (api.cuDeviceGetDefaultMemPool(&pool, device) != CUDA_SUCCESS) return nullptr;
  cuuint64_t keep_bytes = UINT64_MAX;
  api.check(api.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_bytes), "pooling memory");
  return pool;
}

}  // namespace

ContextScope::ContextScope(const Driver& api, CUcontext context) : api_(api) {
  CUcontext current = nullptr;
  api.check(api.cuCtxGetCurrent(&current), "finding the current context");
  if (current == context) return;
  api.check(api.cuCtxPushCurrent(context), "binding the context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) api_.cuCtxPopCurrent(&popped);
}

CudaDevice::Context::Context(const Driver& table, std::optional<int> ordinal)
    : api(table), device(find_cuda_device(table, ordinal)) {
  if (!ordinal) api.check(api.cuCtxGetCurrent(&handle), "finding the current context");
  retained = handle == nullptr;
  if (retained) api.check(api.cuDevicePrimaryCtxRetain(&handle, device), "creating the context");
  api.cuCtxGetId(handle, &id);
}

CudaDevice::Context::~Context() {
  if (retained) api.cuDevicePrimaryCtxRelease(device);
}

template <class Action>
void CudaDevice::Context::release(const Action& action) const noexcept {
  // At exit the driver may be gone already, and has then released everything itself.
  if (api.cuCtxPushCurrent(handle) != CUDA_SUCCESS) return;
  unsigned long long current_id = id;
  if (api.cuCtxGetId(handle, &current_id) == CUDA_SUCCESS && current_id == id) action();
  CUcontext popped = nullptr;
  api.cuCtxPopCurrent(&popped);
}

void CudaDevice::Context::free(CUdeviceptr address, bool pooled) const noexcept {
  release([&] {
    if (pooled) {
      api.cuCtxSynchronize();  // as cuMemFree would: another stream may still use it
      api.cuMemFreeAsync(address, nullptr);
    } else {
      api.cuMemFree(address);
    }
  });
}

CudaDevice::CudaDevice(const Driver& api, std::optional<int> ordinal, const DeviceRequest& request)
    : api_(api),
      context_(std::make_shared<Context>(api, ordinal)),
      description_(with_limits(describe_cuda_device(api, context_->device), request.limits)),
      catalog_(description_, request.registry),
      loaded_(catalog_.kernels().size()),
      pool_(request.pool_memory ? retaining_pool(api, context_->device) : nullptr) {}

CudaDevice::~CudaDevice() {
  context_->release([this] {
    vendor_state_.reset();
    for (const LoadedKernel& loaded : loaded_) {
      if (loaded.module != nullptr) api_.cuModuleUnload(loaded.module);
    }
  });
}

void CudaDevice::check_stream(Stream stream) const {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return;
  CUcontext owner = nullptr;
  CUgreenCtx partition = nullptr;
  api_.check(api_.stream_contexts != nullptr ? api_.stream_contexts(cuda_stream(stream), &owner, &partition)
                                             : api_.cuStreamGetCtx(cuda_stream(stream), &owner),
             "checking the stream");
  // A green context is a part of another one, and may run its kernels.
  if (owner != context_->handle && partition == nullptr) {
    bad_input(
        "the stream belongs to another CUDA context than this runner's (on GPU {}): create one runner per context, "
        "while that context is current",
        context_->device);
  }
}

void CudaDevice::throw_if_lost() const {
  const ContextScope scope = bind();
  size_t available = 0;
  size_t total = 0;
  api_.check(api_.cuMemGetInfo(&available, &total), "checking the context");  // waits for nothing
}

std::shared_ptr<void> CudaDevice::vendor_state(const std::function<std::shared_ptr<void>()>& make) {
  const std::lock_guard lock(loading_);
  if (!vendor_state_) vendor_state_ = make();
  return vendor_state_;
}

Memory CudaDevice::allocate(int64_t bytes) {
  const ContextScope scope = bind();
  CUdeviceptr address = 0;
  const size_t size = std::max<size_t>(static_cast<size_t>(bytes), 1);
  const bool pooled = pool_ != nullptr;
  const CUresult result = pooled ? api_.cuMemAllocAsync(&address, size, nullptr) : api_.cuMemAlloc(&address, size);
  if (result != CUDA_SUCCESS) api_.raise(result, fmt::format("allocating {} bytes", bytes));
  Memory memory(reinterpret_cast<std::byte*>(address),  // NOLINT(performance-no-int-to-ptr)
                [context = context_, pooled](std::byte* owned) { context->free(device_address(owned), pooled); });
  if (pooled) synchronize(nullptr);
  return memory;
}

int64_t CudaDevice::free_bytes() {
  const ContextScope scope = bind();
  const std::string_view doing = "reading the free memory";
  size_t available = 0;
  size_t total = 0;
  api_.check(api_.cuMemGetInfo(&available, &total), doing);
  cuuint64_t reserved = 0;
  cuuint64_t used = 0;
  if (pool_ != nullptr) {
    api_.check(api_.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved), doing);
    api_.check(api_.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used), doing);
  }
  return static_cast<int64_t>(available + reserved - used);
}

void CudaDevice::fill(void* to, uint8_t byte, int64_t bytes, Stream stream) {
  if (bytes == 0) return;
  const ContextScope scope = bind();
  api_.check(api_.cuMemsetD8Async(device_address(to), byte, static_cast<size_t>(bytes), cuda_stream(stream)),
             "filling memory");
}

void CudaDevice::copy(void* to, const void* from, int64_t bytes, Stream stream) {
  if (bytes == 0) return;
  const ContextScope scope = bind();
  api_.check(
      api_.cuMemcpyDtoDAsync(device_address(to), device_address(from), static_cast<size_t>(bytes), cuda_stream(stream)),
      "copying memory");
}

void CudaDevice::upload(void* to, const void* from, int64_t bytes, Stream stream) {
  const ContextScope scope = bind();
  if (bytes != 0) {
    api_.check(api_.cuMemcpyHtoDAsync(device_address(to), from, static_cast<size_t>(bytes), cuda_stream(stream)),
               "copying to the GPU");
  }
  synchronize(stream);
}

void CudaDevice::download(void* to, const void* from, int64_t bytes, Stream stream) {
  const ContextScope scope = bind();
  if (bytes != 0) {
    api_.check(api_.cuMemcpyDtoHAsync(to, device_address(from), static_cast<size_t>(bytes), cuda_stream(stream)),
               "copying from the GPU");
  }
  synchronize(stream);
}

void CudaDevice::synchronize(Stream stream) {
  const ContextScope scope = bind();
  api_.check(api_.cuStreamSynchronize(cuda_stream(stream)), "waiting for the stream");
}

size_t CudaDevice::position_of(const Kernel& kernel) const {
  const std::span<const Kernel> kernels = catalog_.kernels();
  if (std::less<>()(&kernel, kernels.data()) || !std::less<>()(&kernel, kernels.data() + kernels.size())) {
    fail(ErrorKind::kInternal, "the kernel {} belongs to another device's catalog", kernel.name);
  }
  return static_cast<size_t>(&kernel - kernels.data());
}

CUfunction CudaDevice::function(const Kernel& kernel) const {
  CUfunction loaded = loaded_[position_of(kernel)].function.load(std::memory_order_acquire);
  if (loaded == nullptr) fail(ErrorKind::kInternal, "the kernel {} was used before it was loaded", kernel.name);
  return loaded;
}

void CudaDevice::load(const Kernel& kernel) {
  LoadedKernel& loaded = loaded_[position_of(kernel)];
  if (loaded.function.load(std::memory_order_acquire) != nullptr) return;
  const std::lock_guard lock(loading_);
  if (loaded.function.load(std::memory_order_relaxed) != nullptr) return;
  const ContextScope scope = bind();
  loaded.function.store(load_function(kernel, loaded), std::memory_order_release);
}

CUfunction CudaDevice::load_function(const Kernel& kernel, LoadedKernel& loaded) const {
  const std::string doing = "loading " + kernel.name;
  if (loaded.module == nullptr) {
    CUmodule module = nullptr;
    api_.check(api_.cuModuleLoadData(&module, catalog_.code(kernel).data()), doing);
    loaded.module = module;
  }
  CUfunction entry = nullptr;
  api_.check(api_.cuModuleGetFunction(&entry, loaded.module, kernel.name.c_str()), doing);
  api_.check(api_.cuFuncLoad(entry), doing);  // lazy loading would wait for the first launch, maybe in a capture

  size_t offset = 0;
  api_.check(api_.cuFuncGetParamInfo(entry, 0, &offset, &loaded.parameter_bytes), doing);

  int static_bytes = 0;
  int most_bytes = 0;
  api_.check(api_.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, entry), doing);
  api_.check(
      api_.cuDeviceGetAttribute(&most_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, context_->device),
      doing);
  api_.check(api_.cuFuncSetAttribute(entry, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most_bytes - static_bytes),
             doing);
  return entry;
}

void CudaDevice::launch_bytes(const ApprovedLaunch& approved, const void* args, size_t bytes, Queue queue) {
  const Kernel& kernel = approved.kernel();
  CUfunction entry = function(kernel);
  if (const size_t expected = loaded_[position_of(kernel)].parameter_bytes; bytes != expected) {
    bad_input("{} takes {} bytes of arguments, but this library passes {}: build the registry again with this release",
              kernel.name, expected, bytes);
  }

  std::array<CUlaunchAttribute, 2> attributes = {};
  unsigned count = 0;
  if (const auto& cluster = approved.cluster(); cluster[0] * cluster[1] * cluster[2] > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  }
  if (queue.overlap && approved.may_start_early() && kernel.supports_pdl && description_.has_dependent_launch()) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config = {.gridDimX = approved.grid()[0],
                                 .gridDimY = approved.grid()[1],
                                 .gridDimZ = approved.grid()[2],
                                 .blockDimX = approved.block()[0],
                                 .blockDimY = approved.block()[1],
                                 .blockDimZ = approved.block()[2],
                                 .sharedMemBytes = approved.shared_bytes(),
                                 .hStream = cuda_stream(queue.stream),
                                 .attrs = attributes.data(),
                                 .numAttrs = count};

  const ContextScope scope = bind();
  check_stream(queue.stream);
  void* parameter = const_cast<void*>(args);
  const CUresult result = api_.cuLaunchKernelEx(&config, entry, &parameter, nullptr);
  if (result != CUDA_SUCCESS) api_.raise(result, "launching " + kernel.name);
}

void CudaDevice::run_parallel(int64_t /*count*/, const void* /*body*/, void (* /*call*/)(const void*, int64_t)) {
  fail(ErrorKind::kInternal, "work on a GPU's memory was given to the CPU");
}

}  // namespace gs
