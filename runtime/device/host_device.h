#pragma once

#include "runtime/device/device.h"
#include "runtime/device/open.h"
#include "runtime/device/thread_pool.h"

namespace gs {

DeviceDescription describe_host();

// The CPU. Its memory is the process's, and all its work is done when a call returns.
class HostDevice final : public Device {
 public:
  explicit HostDevice(const DeviceRequest& request);

  const DeviceDescription& description() const override { return description_; }
  const Catalog& catalog() const override { return catalog_; }
  Memory allocate(int64_t bytes) override;
  int64_t free_bytes() override;
  void fill(void* to, uint8_t byte, int64_t bytes, Stream stream) override;
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override;
  void upload(void* to, const void* from, int64_t bytes, Stream stream) override { copy(to, from, bytes, stream); }
  void download(void* to, const void* from, int64_t bytes, Stream stream) override { copy(to, from, bytes, stream); }
  void synchronize(Stream /*stream*/) override {}
  void load(const Kernel& kernel) override;

 private:
  void launch_bytes(const ApprovedLaunch& approved, const void* args, size_t bytes, Queue queue) override;
  void run_parallel(int64_t count, const void* body, void (*call)(const void*, int64_t)) override {
    pool_->run(count, body, call);
  }

  DeviceDescription description_;
  Catalog catalog_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace gs
