#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/device/catalog.h"
#include "runtime/hardware/device_description.h"
#include "runtime/plan/gate.h"

namespace gs {

using Stream = void*;  // a CUstream; the host ignores it

// Owns device memory, aligned to 256 bytes.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Where launches go, and whether they may overlap the launch before them.
struct Queue {
  Stream stream = nullptr;
  bool overlap = true;
};

// A live CPU or CUDA context. Failures throw; a sticky CUDA error throws ErrorKind::kDeviceLost.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceDescription& description() const = 0;
  virtual const Catalog& catalog() const = 0;

  // Serving never calls these: they are for preparing, verifying and timing.
  virtual Memory allocate(int64_t bytes) = 0;
  virtual int64_t free_bytes() = 0;
  virtual void fill(void* to, uint8_t byte, int64_t bytes, Stream stream) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void upload(void* to, const void* from, int64_t bytes, Stream stream) = 0;    // waits
  virtual void download(void* to, const void* from, int64_t bytes, Stream stream) = 0;  // waits
  virtual void synchronize(Stream stream) = 0;

  // Finishes loading a kernel of the catalog, once. Safe from many threads.
  virtual void load(const Kernel& kernel) = 0;

  // Launches a loaded kernel without allocating or locking. Throws if the kernel's parameter has another size.
  template <class Args>
  void launch(const ApprovedLaunch& approved, const Args& args, Queue queue) {
    launch_bytes(approved, &args, sizeof args, queue);
  }

  // Calls `body` with each index below `count`, on the host backend's threads and this one, and returns when done.
  template <class Body>
  void parallel_for(int64_t count, const Body& body) {
    run_parallel(count, &body, [](const void* held, int64_t index) { (*static_cast<const Body*>(held))(index); });
  }

 protected:
  virtual void launch_bytes(const ApprovedLaunch& approved, const void* args, size_t bytes, Queue queue) = 0;
  virtual void run_parallel(int64_t count, const void* body, void (*call)(const void*, int64_t)) = 0;
};

}  // namespace gs
