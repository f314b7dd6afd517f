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

struct NamedCost {
  std::string_view name;
  double KernelCosts::*member;
};

constexpr std::array<NamedCost, 28> kNamedCosts = {{
    {"launch_us", &KernelCosts::launch_us},
    {"new_block_us", &KernelCosts::new_block_us},
    {"cycles_per_us", &KernelCosts::cycles_per_us},
    {"load_latency_us", &KernelCosts::load_latency_us},
    {"sm_load_bytes_per_us", &KernelCosts::sm_load_bytes_per_us},
    {"l2_bytes_per_us", &KernelCosts::l2_bytes_per_us},
    {"memory_over_usable", &KernelCosts::memory_over_usable},
    {"epilogue_bytes_per_us", &KernelCosts::epilogue_bytes_per_us},
    {"split_k_us", &KernelCosts::split_k_us},
    {"split_k_bytes_per_us", &KernelCosts::split_k_bytes_per_us},
    {"clear_counters_us", &KernelCosts::clear_counters_us},
    {"stream_k_us", &KernelCosts::stream_k_us},
    {"stream_k_bytes_per_us", &KernelCosts::stream_k_bytes_per_us},
    {"large_cluster_sm_fraction", &KernelCosts::large_cluster_sm_fraction},
    {"awkward_cluster_sm_fraction", &KernelCosts::awkward_cluster_sm_fraction},
    {"grouped_launch_us", &KernelCosts::grouped_launch_us},
    {"grouped_new_block_us", &KernelCosts::grouped_new_block_us},
    {"grouped_l2_bytes_per_us", &KernelCosts::grouped_l2_bytes_per_us},
    {"grouped_memory_over_usable", &KernelCosts::grouped_memory_over_usable},
    {"grouped_split_k_us", &KernelCosts::grouped_split_k_us},
    {"next_item_us", &KernelCosts::next_item_us},
    {"gather_us", &KernelCosts::gather_us},
    {"gather_beside_decoding_us", &KernelCosts::gather_beside_decoding_us},
    {"crowded_us", &KernelCosts::crowded_us},
    {"gemv_launch_us", &KernelCosts::gemv_launch_us},
    {"gemv_wait_us", &KernelCosts::gemv_wait_us},
    {"fp4_gemv_wait_us", &KernelCosts::fp4_gemv_wait_us},
    {"sm_instructions_per_us", &KernelCosts::sm_instructions_per_us},
}};
static_assert(kNamedCosts.size() * sizeof(double) == sizeof(KernelCosts));

// A device that has no fit of its own names the one whose costs it takes.
KernelCosts parse_costs(const Json& json) {
  if (json.is_string()) return described_device(json.get<std::string>()).costs;
  const Fields fields = fields_from_json(json);
  KernelCosts costs;
  for (const auto& [name, member] : kNamedCosts) costs.*member = fields.number(name);
  return costs;
}

DeviceDescription parse_device_file(const DeviceFile& file) {
  Json json = parse_json(file.json, file.short_name);
  const KernelCosts costs = parse_costs(json.at("costs"));
  json.erase("costs");
  const Fields fields = fields_from_json(json);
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
          .costs = costs,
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
