#include "runtime/device/cuda_description.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#include "runtime/base/error.h"

namespace gs {
namespace {

// The described device of the same name, or else of the nearest generation and name. Cut-down parts such as the H20
// stand only for their namesakes.
DeviceDescription nearest_described(const DeviceDescription& gpu) {
  const auto distance = [&](const DeviceDescription& other) {
    const auto unlike_letters = gpu.name.end() - std::ranges::mismatch(gpu.name, other.name).in1;
    return std::tuple(other.name != gpu.name, other.compute_capability / 10 != gpu.compute_capability / 10,
                      std::abs(other.compute_capability - gpu.compute_capability), unlike_letters,
                      !gpu.name.starts_with(other.name), -other.flops_per_us);
  };
  std::optional<DeviceDescription> nearest;
  for (const std::string& name : described_device_names()) {
    DeviceDescription other = described_device(name);
    if (!nearest || distance(other) < distance(*nearest)) nearest = std::move(other);
  }
  return nearest.value();
}

// The driver gives no sustained rates, so they are a described device's, scaled to this one.
void add_rates(DeviceDescription& gpu, double reported_bytes_per_us) {
  const DeviceDescription known = nearest_described(gpu);
  const bool as_known = known.name == gpu.name || reported_bytes_per_us <= 0;
  gpu.peak_bytes_per_us = as_known ? known.peak_bytes_per_us : reported_bytes_per_us;
  gpu.usable_bytes_per_us = known.usable_bytes_per_us * (gpu.peak_bytes_per_us / known.peak_bytes_per_us);
  const double clock_ratio = known.name == gpu.name || gpu.clock_mhz <= 0 ? 1 : gpu.clock_mhz / known.clock_mhz;
  const double sm_ratio = static_cast<double>(gpu.sm_count) / known.sm_count;
  gpu.flops_per_us = known.flops_per_us * sm_ratio * clock_ratio;
  gpu.costs = scaled_costs(known.costs, clock_ratio, sm_ratio);
}

}  // namespace

CUdevice find_cuda_device(const Driver& api, std::optional<int> ordinal) {
  CUdevice device = 0;
  CUcontext current = nullptr;
  api.check(api.cuCtxGetCurrent(&current), "finding the current context");
  if (!ordinal && current != nullptr) {
    api.check(api.cuCtxGetDevice(&device), "finding the current context's GPU");
    return device;
  }
  int count = 0;
  api.check(api.cuDeviceGetCount(&count), "counting GPUs");
  if (ordinal.value_or(0) >= count) {
    fail(ErrorKind::kSystem, "there is no cuda:{}: this process sees {} GPU(s)", ordinal.value_or(0), count);
  }
  api.check(api.cuDeviceGet(&device, ordinal.value_or(0)), "opening the GPU");
  return device;
}

DeviceDescription describe_cuda_device(const Driver& api, CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    api.check(api.cuDeviceGetAttribute(&value, which, device), "reading the GPU's attributes");
    return value;
  };
  std::array<char, 256> name = {};
  api.check(api.cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device), "reading the GPU's name");

  DeviceDescription gpu;
  gpu.name = name.data();
  gpu.compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  check_generation(gpu);
  gpu.clock_mhz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3;  // from kHz
  gpu.sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  gpu.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  gpu.limits.grid_x = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  gpu.limits.grid_y = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
  gpu.limits.grid_z = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
  gpu.limits.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

  const double transfers_per_us = 2 * (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e3);  // from kHz
  add_rates(gpu, transfers_per_us * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  return gpu;
}

}  // namespace gs
