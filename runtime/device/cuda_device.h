#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/driver.h"
#include "runtime/device/open.h"

namespace gs {

// Makes a context current on this thread, and restores the one before.
class [[nodiscard]] ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& api_;
  bool pushed_ = false;
};

// One CUDA context. Each method binds it for itself; whoever calls the driver directly holds a `bind()`.
class CudaDevice final : public Device {
 public:
  // Without an ordinal: this thread's current context, or else GPU 0's primary one.
  CudaDevice(const Driver& api, std::optional<int> ordinal, const DeviceRequest& request);
  ~CudaDevice() override;
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  const Driver& api() const { return api_; }
  CUdevice handle() const { return context_->device; }
  CUcontext context() const { return context_->handle; }
  ContextScope bind() const { return {api_, context_->handle}; }

  // Throws bad input for a stream of another context.
  void check_stream(Stream stream) const;

  // For a library that reports every launch failure alike: throws "device lost" after a sticky error.
  void throw_if_lost() const;

  // Of a loaded kernel, for occupancy queries.
  CUfunction function(const Kernel& kernel) const;

  // The vendor library's state for this context, made on first use.
  std::shared_ptr<void> vendor_state(const std::function<std::shared_ptr<void>()>& make);

  const DeviceDescription& description() const override { return description_; }
  const Catalog& catalog() const override { return catalog_; }
  Memory allocate(int64_t bytes) override;
  int64_t free_bytes() override;
  void fill(void* to, uint8_t byte, int64_t bytes, Stream stream) override;
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override;
  void upload(void* to, const void* from, int64_t bytes, Stream stream) override;
  void download(void* to, const void* from, int64_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;
  void load(const Kernel& kernel) override;

 private:
  // Shared with allocations, which may outlive the device.
  struct Context {
    Context(const Driver& table, std::optional<int> ordinal);
    ~Context();
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;

    // Calls `action` with the context bound, unless it is gone.
    template <class Action>
    void release(const Action& action) const noexcept;
    void free(CUdeviceptr address, bool pooled) const noexcept;

    const Driver& api;
    CUdevice device = 0;
    CUcontext handle = nullptr;
    unsigned long long id = 0;  // a later context may get the same handle
    bool retained = false;
  };

  struct LoadedKernel {
    CUmodule module = nullptr;
    size_t parameter_bytes = 0;
    std::atomic<CUfunction> function = nullptr;  // set last, so launches need no lock
  };

  void launch_bytes(const ApprovedLaunch& approved, const void* args, size_t bytes, Queue queue) override;
  void run_parallel(int64_t count, const void* body, void (*call)(const void*, int64_t)) override;
  size_t position_of(const Kernel& kernel) const;
  CUfunction load_function(const Kernel& kernel, LoadedKernel& loaded) const;

  const Driver& api_;
  std::shared_ptr<const Context> context_;
  DeviceDescription description_;
  Catalog catalog_;
  std::vector<LoadedKernel> loaded_;  // beside the catalog's kernels
  CUmemoryPool pool_ = nullptr;
  std::shared_ptr<void> vendor_state_;
  std::mutex loading_;
};

// Null for the host.
inline CudaDevice* as_cuda(Device& device) { return dynamic_cast<CudaDevice*>(&device); }

}  // namespace gs
