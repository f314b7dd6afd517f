#include "runtime/hardware/device_description.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/base/fields.h"
#include "runtime/base/text.h"
#include "runtime/registry/architecture.h"

namespace gs {
namespace {

struct NamedLimit {
  std::string_view name;
  int64_t Limits::*member;
};

constexpr std::array<NamedLimit, 8> kNamedLimits = {{
    {"grid_x", &Limits::grid_x},
    {"grid_y", &Limits::grid_y},
    {"grid_z", &Limits::grid_z},
    {"threads_per_dimension", &Limits::threads_per_dimension},
    {"threads_per_launch", &Limits::threads_per_launch},
    {"shared_bytes", &Limits::shared_bytes},
    {"workspace_bytes", &Limits::workspace_bytes},
    {"compute_capability", &Limits::compute_capability},
}};

}  // namespace

void lower_limit(Limits& limits, std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const std::string_view name = assignment.substr(0, equals);
  const auto* limit = std::find_if(kNamedLimits.begin(), kNamedLimits.end(),
                                   [&](const NamedLimit& known) { return known.name == name; });
  if (limit == kNamedLimits.end() || equals == std::string_view::npos) {
    bad_input("the limit \"{}\" must be NAME=VALUE, with one of the names {}", assignment,
              join(kNamedLimits, ", ", [](const NamedLimit& known) { return known.name; }));
  }
  const Value value = value_from_text(assignment.substr(equals + 1));
  const auto* number = std::get_if<int64_t>(&value);
  if (number == nullptr || *number < 0)
    bad_input("the limit {} is \"{}\", but must be a whole number below 2^63", name, assignment.substr(equals + 1));
  const bool is_generation = limit->member == &Limits::compute_capability;
  if (is_generation && *number != 80 && *number != 86 && *number != 89) {
    bad_input("the limit compute_capability is {}, but must be 80, 86 or 89: the generations whose kernels have PTX",
              *number);
  }
  if (*number >= limits.*limit->member) return;
  limits.*limit->member = *number;
  if (limit->member != &Limits::workspace_bytes && !is_generation) limits.launch_limit_lowered = true;
}

void check_generation(const DeviceDescription& gpu) {
  if (gpu.compute_capability >= kOldestComputeCapability) return;
  fail(ErrorKind::kUnsupported,
       "the {} is too old: it has compute capability {}.{}, and the kernels need 8.0 (Ampere) or later. The device "
       "\"host\" runs on the CPU",
       gpu.name, gpu.compute_capability / 10, gpu.compute_capability % 10);
}

void apply_limits(DeviceDescription& device) {
  if (device.limits.compute_capability >= device.compute_capability) return;
  const Architecture& older = *architecture_of(static_cast<int>(device.limits.compute_capability));
  device.compute_capability = older.compute_capability;
  device.loads_only_ptx = true;
  device.shared_bytes_per_sm = std::min(device.shared_bytes_per_sm, older.shared_bytes_per_sm);
  device.limits.shared_bytes = std::min(device.limits.shared_bytes, older.shared_bytes_per_block);
  device.limits.launch_limit_lowered = true;
}

}  // namespace gs
