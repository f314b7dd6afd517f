#pragma once

#include <string_view>
#include <vector>

namespace gs {

struct DeviceFile {
  std::string_view short_name;
  std::string_view json;
};

// The files of configs/devices, which the build embeds.
std::vector<DeviceFile> device_files();

}  // namespace gs
