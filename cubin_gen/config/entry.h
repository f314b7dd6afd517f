// What one expanded entry of a config means.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cubin_gen/config/config.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

struct ConfigEntry {
  std::string place;  // of its block
  std::string name;
  std::string family;
  std::string arch;
  Fields knobs;  // defaults filled in; as written if there are faults
  Footprint footprint;
  std::vector<KnobFault> faults;  // why it cannot be built
};

ConfigEntry resolve_entry(const Fields& settings, const std::string& place);

void for_each_entry(const Config& config, const std::function<void(ConfigEntry)>& visit);

}  // namespace gs
