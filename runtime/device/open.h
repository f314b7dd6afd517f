#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/device.h"

namespace gs {

struct DeviceRequest {
  // "host"; "cuda:N", that GPU's primary context; "cuda", this thread's current context or else "cuda:0"; or, where
  // nothing has to run, a described device such as "h100".
  std::string name = "cuda";
  std::vector<std::string> limits = {};  // each "NAME=VALUE"
  std::optional<std::filesystem::path> registry = {};
  bool pool_memory = false;  // keep freed GPU memory for reuse: for a process of our own that allocates often
};

DeviceDescription with_limits(DeviceDescription device, const std::vector<std::string>& limits);

// Of any device, with its limits lowered. Creates no context.
DeviceDescription describe_device(const DeviceRequest& request);

// 0 without a driver.
int cuda_device_count();

// Throws bad input for a described or unknown device, and a system error, with the cause, where there is no such GPU.
std::unique_ptr<Device> open_device(const DeviceRequest& request);

// Enough of any device to plan for it. Creates no context.
class ResolvedDevice {
 public:
  explicit ResolvedDevice(const DeviceRequest& request)
      : description_(describe_device(request)), catalog_(description_, request.registry) {}

  const DeviceDescription& description() const { return description_; }
  const Catalog& catalog() const { return catalog_; }

 private:
  DeviceDescription description_;
  Catalog catalog_;
};

}  // namespace gs
