#include "runtime/hardware/device_description.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "runtime/hardware/device_files.h"
#include "runtime/registry/architecture.h"

namespace gs {
namespace {

struct NamedLimit {
  std::string_view name;
  int64_t Limits::*member;
};

constexpr std::array<NamedLimit, 7> kNamedLimits = {{
    {"grid_x", &Limits::grid_x},
    {"grid_y", &Limits::grid_y},
    {"grid_z", &Limits::grid_z},
    {"threads_per_dimension", &Limits::threads_per_dimension},
    {"threads_per_launch", &Limits::threads_per_launch},
    {"shared_bytes", &Limits::shared_bytes},
    {"workspace_bytes", &Limits::workspace_bytes},
}};

DeviceDescription parse_device_file(const DeviceFile& file) {
  const Fields fields = fields_from_json(parse_json(file.json, file.short_name));
  const Architecture* architecture = find_architecture(fields.text("arch"));
  if (architecture == nullptr) bad_input("device {} has the unknown arch {}", file.short_name, fields.text("arch"));
  return {.name = fields.text("name"),
          .compute_capability = architecture->compute_capability,
          .sm_count = static_cast<int>(fields.integer("sm_count")),
          .shared_bytes_per_sm = architecture->shared_bytes_per_sm,
          .l2_bytes = fields.integer("l2_bytes"),
          .peak_bytes_per_us = fields.number("peak_gigabytes_per_second") * 1e3,
          .usable_bytes_per_us = fields.number("usable_gigabytes_per_second") * 1e3,
          .flops_per_us = fields.number("sustained_teraflops") * 1e6,
          .limits = {.shared_bytes = architecture->shared_bytes_per_block}};
}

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
  if (*number >= limits.*limit->member) return;
  limits.*limit->member = *number;
  if (limit->member != &Limits::workspace_bytes) limits.launch_limit_lowered = true;
}

DeviceDescription described_device(std::string_view short_name) {
  for (const DeviceFile& file : device_files()) {
    if (file.short_name == short_name) return parse_device_file(file);
  }
  bad_input("there is no device \"{}\"; the described ones are {}", short_name, join(described_device_names(), ", "));
}

std::vector<std::string> described_device_names() {
  std::vector<std::string> names;
  for (const DeviceFile& file : device_files()) names.emplace_back(file.short_name);
  return names;
}

}  // namespace gs
