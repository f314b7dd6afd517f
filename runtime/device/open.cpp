#include "runtime/device/open.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/device/cuda_description.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/host_device.h"

namespace gs {
namespace {

bool names_gpu(std::string_view name) { return name == "cuda" || name.starts_with("cuda:"); }

std::optional<int> ordinal_in(std::string_view name) {
  if (name == "cuda") return std::nullopt;
  const Value number = value_from_text(name.substr(name.find(':') + 1));
  const auto* ordinal = std::get_if<int64_t>(&number);
  if (ordinal == nullptr || *ordinal < 0 || *ordinal > std::numeric_limits<int>::max()) {
    bad_input("the device is \"{}\", but a GPU's number must follow \"cuda:\", as in cuda:0", name);
  }
  return static_cast<int>(*ordinal);
}

const Driver& driver_for(std::string_view name) {
  try {
    return driver();
  } catch (const Error& error) {
    fail(error.kind(), "{} cannot be opened: {}. Without a GPU, use the device \"host\"", name, error.what());
  }
}

DeviceDescription described_or_refused(const std::string& name) {
  if (name.find_first_of("./") != std::string::npos) return read_device_file(name);
  const std::vector<std::string> names = described_device_names();
  if (std::find(names.begin(), names.end(), name) == names.end()) {
    bad_input("the device is \"{}\", but must be cuda:N, host or, for planning alone, a JSON file or one of {}", name,
              fmt::join(names, ", "));
  }
  return described_device(name);
}

}  // namespace

DeviceDescription with_limits(DeviceDescription device, const std::vector<std::string>& limits) {
  for (const std::string& assignment : limits) lower_limit(device.limits, assignment);
  apply_limits(device);
  return device;
}

int cuda_device_count() {
  try {
    int count = 0;
    return driver().cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
  } catch (const Error&) {
    return 0;
  }
}

DeviceDescription describe_device(const DeviceRequest& request) {
  if (request.name == "host") return with_limits(describe_host(), request.limits);
  if (!names_gpu(request.name)) return with_limits(described_or_refused(request.name), request.limits);
  const std::optional<int> ordinal = ordinal_in(request.name);
  const Driver& api = driver_for(request.name);
  return with_limits(describe_cuda_device(api, find_cuda_device(api, ordinal)), request.limits);
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  if (request.name == "host") return std::make_unique<HostDevice>(request);
  if (!names_gpu(request.name)) {
    bad_input("\"{}\" only describes the {}, so nothing can run on it: use cuda:N or host", request.name,
              described_or_refused(request.name).name);
  }
  const std::optional<int> ordinal = ordinal_in(request.name);
  return std::make_unique<CudaDevice>(driver_for(request.name), ordinal, request);
}

}  // namespace gs
