#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/checked.h"
#include "runtime/hardware/kernel_costs.h"

namespace gs {

// What the gate holds a plan against. Users can lower each by its name.
struct Limits {
  int64_t grid_x = 2147483647;
  int64_t grid_y = 65535;
  int64_t grid_z = 65535;
  int64_t threads_per_dimension = Size::kOverflow - 1;  // a cluster launch counts blocks against these two
  int64_t threads_per_launch = Size::kOverflow - 1;
  int64_t shared_bytes = 0;  // per block
  int64_t workspace_bytes = Size::kOverflow - 1;
  int64_t compute_capability = Size::kOverflow - 1;
  bool launch_limit_lowered = false;  // any but workspace_bytes: launches that cannot be seen are then rejected
};

// Applies "NAME=VALUE". Throws bad input for an unknown name or a value that is no whole number; never raises a limit.
void lower_limit(Limits& limits, std::string_view assignment);

// All that planning may know of a device, whether real or only described.
struct DeviceDescription {
  std::string name;            // as the driver reports it, or "CPU"
  int compute_capability = 0;  // 90 for sm_90; 0 for the host
  int sm_count = 0;            // the host's threads
  int64_t shared_bytes_per_sm = 0;
  int64_t l2_bytes = 0;
  double peak_bytes_per_us = 0;    // no measurement may beat it
  double usable_bytes_per_us = 0;  // for the floor
  double flops_per_us = 0;         // sustained, 16-bit; FP8 doubles it
  double clock_mhz = 0;            // boost
  KernelCosts costs = {};
  bool loads_only_ptx = false;  // it stands in for an older generation, whose cubins it cannot run
  Limits limits;

  bool is_host() const { return compute_capability == 0; }
  bool is_hopper() const { return compute_capability == 90; }
  bool has_clusters() const { return compute_capability >= 90; }
  bool has_dependent_launch() const { return compute_capability >= 90; }

  // How much the L2 fetches when TMA misses it. 256 bytes gain an H100 up to 1% of its bandwidth, and cost an H200 6%.
  int l2_promotion_bytes() const { return peak_bytes_per_us > 4e6 ? 128 : 256; }
};

constexpr int kOldestComputeCapability = 80;

// Throws unsupported, naming the GPU, if no kernel of ours can run on it.
void check_generation(const DeviceDescription& gpu);

// After lower_limit: a lowered compute_capability makes the device one of that generation.
void apply_limits(DeviceDescription& device);

// The devices of configs/devices, by short name ("h100"). Throws bad input, listing them, for another name.
DeviceDescription described_device(std::string_view short_name);
std::vector<std::string> described_device_names();

// A file like those. Throws bad input, naming the file and the field.
DeviceDescription read_device_file(const std::filesystem::path& path);

}  // namespace gs
