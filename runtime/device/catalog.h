#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/hardware/device_description.h"
#include "runtime/registry/kernel.h"

namespace gs {

// The kernels that one device can run: those of a user's registry or the built-in one, plus built-in support kernels.
// Where kernels of a user's registry are too old to launch, all built-in ones join the rest of it.
class Catalog {
 public:
  Catalog(const DeviceDescription& device, const std::optional<std::filesystem::path>& registry);
  ~Catalog();
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  // Addresses are stable, and a kernel's position here is its identity within this catalog.
  std::span<const Kernel> kernels() const;
  std::span<const Kernel> of_family(std::string_view family) const;

  // The family's first kernel whose compile knobs include `knobs`, or null.
  const Kernel* find(std::string_view family, const Fields& knobs = {}) const;

  // What the driver loads: the cubin or, where none fits the device, the PTX. The kernel's `hash` is of this.
  std::vector<std::byte> code(const Kernel& kernel) const;

  // At most one: the user's registry is from another release, or has nothing for this device.
  const std::vector<std::string>& warnings() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gs
