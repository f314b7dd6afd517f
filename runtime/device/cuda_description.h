#pragma once

#include <optional>

#include "runtime/device/driver.h"
#include "runtime/hardware/device_description.h"

namespace gs {

// The GPU with this ordinal or, without one, that of this thread's current context, or else GPU 0.
CUdevice find_cuda_device(const Driver& api, std::optional<int> ordinal);

// Needs no context.
DeviceDescription describe_cuda_device(const Driver& api, CUdevice device);

}  // namespace gs
