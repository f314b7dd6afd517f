#include "runtime/device/host_device.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/base/fork.h"

namespace gs {
namespace {

// The cores that this process may use: a launcher may have bound it to few.
int usable_cores(int online) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::clamp(CPU_COUNT(&allowed), 1, online) : online;
}

// One for all of a process's host devices, and for as long as it has any.
std::shared_ptr<ThreadPool> shared_pool(int helpers) {
  static std::weak_ptr<ThreadPool> shared;
  static pid_t owner = 0;
  const std::lock_guard lock(fork_safe_mutex());
  std::shared_ptr<ThreadPool> pool = owner == getpid() ? shared.lock() : nullptr;
  if (!pool) pool = std::make_shared<ThreadPool>(helpers);
  shared = pool;
  owner = getpid();
  return pool;
}

[[noreturn]] void refuse_kernel_on_host(const Kernel& kernel) {
  fail(ErrorKind::kInternal, "the GPU kernel {} was given to the CPU", kernel.name);
}

}  // namespace

DeviceDescription describe_host() {
  DeviceDescription host;
  host.name = "CPU";
  // The machine's cores and not the process's, so that ranks bound to one core each tune the same cache.
  host.sm_count = static_cast<int>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)));
  host.l2_bytes = int64_t{1} << 20;
  // Nominal rates per core. The peak is beyond any core's first-level cache.
  host.peak_bytes_per_us = 1e6 * host.sm_count;
  host.usable_bytes_per_us = 2e4 * host.sm_count;
  host.flops_per_us = 1e5 * host.sm_count;
  return host;
}

HostDevice::HostDevice(const DeviceRequest& request)
    : description_(with_limits(describe_host(), request.limits)),
      catalog_(description_, request.registry),
      pool_(shared_pool(usable_cores(description_.sm_count) - 1)) {}

Memory HostDevice::allocate(int64_t bytes) {
  const Size padded = round_up(Size(bytes == 0 ? 1 : bytes), Plan::kWorkspaceAlignment);
  void* memory = nullptr;
  // The kernel would grant more than the machine has, and kill the process once it was written.
  if (padded.value() / sysconf(_SC_PAGESIZE) < sysconf(_SC_PHYS_PAGES)) {
    memory = std::aligned_alloc(Plan::kWorkspaceAlignment, static_cast<size_t>(padded.value()));
  }
  if (memory == nullptr) fail(ErrorKind::kSystem, "out of memory: {} bytes were needed on the CPU", bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* owned) { std::free(owned); }};
}

int64_t HostDevice::free_bytes() {
  // Unlike sysconf's count, this includes the file cache that the kernel would give up.
  std::ifstream summary("/proc/meminfo");
  std::string name;
  for (int64_t kib = 0; summary >> name >> kib; summary.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (name == "MemAvailable:") return kib * 1024;
  }
  return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

void HostDevice::fill(void* to, uint8_t byte, int64_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memset(to, byte, static_cast<size_t>(bytes));
}

void HostDevice::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  if (bytes > 0) std::memcpy(to, from, static_cast<size_t>(bytes));
}

void HostDevice::load(const Kernel& kernel) { refuse_kernel_on_host(kernel); }

void HostDevice::launch_bytes(const ApprovedLaunch& approved, const void* /*args*/, size_t /*bytes*/, Queue /*queue*/) {
  refuse_kernel_on_host(approved.kernel());
}

}  // namespace gs
