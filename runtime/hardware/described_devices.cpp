// Devices that a file describes: those of configs/devices, and a user's.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "runtime/base/text.h"
#include "runtime/hardware/device_description.h"
#include "runtime/hardware/device_files.h"
#include "runtime/registry/architecture.h"

namespace gs {
namespace {

constexpr std::string_view kFittedDevice = "h100";

constexpr std::array<std::string_view, 11> kDeviceFields = {"name",
                                                            "arch",
                                                            "sm_count",
                                                            "l2_bytes",
                                                            "boost_megahertz",
                                                            "peak_teraflops",
                                                            "sustained_teraflops",
                                                            "peak_gigabytes_per_second",
                                                            "usable_gigabytes_per_second",
                                                            "costs",
                                                            "_comment"};

struct NamedCost {
  std::string_view name;
  double KernelCosts::*member;
};

constexpr std::array<NamedCost, 30> kNamedCosts = {{
    {"launch_us", &KernelCosts::launch_us},
    {"new_block_us", &KernelCosts::new_block_us},
    {"cycles_per_us", &KernelCosts::cycles_per_us},
    {"wgmma_column_cycles", &KernelCosts::wgmma_column_cycles},
    {"mma_sync_cycles", &KernelCosts::mma_sync_cycles},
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

double positive_field(const Fields& fields, std::string_view name) {
  constexpr double kLargest = 1e12;
  const double value = fields.number(name);
  if (!(value > 0 && value < kLargest))
    bad_input("\"{}\" is {}, but must be above 0 and below {}", name, value, kLargest);
  return value;
}

double positive_field_or(const Fields& fields, std::string_view name, double otherwise) {
  return fields.has(name) ? positive_field(fields, name) : otherwise;
}

KernelCosts fitted_costs(const Json& json) {
  const Fields fields = fields_from_json(json);
  KernelCosts costs;
  for (const auto& [name, member] : kNamedCosts) costs.*member = positive_field(fields, name);
  return costs;
}

// The tensor cores' rate is the vendor's. No vendor gives latencies or the L2's rate, so those are the fitted device's,
// for each SM and cycle.
KernelCosts costs_from_figures(const DeviceDescription& device, double peak_flops_per_us) {
  const DeviceDescription fitted = described_device(kFittedDevice);
  KernelCosts costs = scaled_costs(fitted.costs, device.clock_mhz / fitted.clock_mhz,
                                   static_cast<double>(device.sm_count) / fitted.sm_count);
  const double products_per_cycle = peak_flops_per_us / 2 / device.sm_count / device.clock_mhz;
  costs.wgmma_column_cycles = std::max(costs.wgmma_column_cycles, 64 * 16 / products_per_cycle);
  costs.mma_sync_cycles = std::max(costs.mma_sync_cycles, 16 * 8 * 16 / products_per_cycle);
  return costs;
}

// Later chips of a generation, such as sm_121, have no row of their own.
const Architecture& architecture_named(const std::string& name, int& compute_capability) {
  const Value number = value_from_text(std::string_view(name).substr(std::min<size_t>(3, name.size())));
  const auto* given = std::get_if<int64_t>(&number);
  if (!name.starts_with("sm_") || given == nullptr || *given < 0 || *given > 999) {
    bad_input("\"arch\" is \"{}\", but must be a compute capability such as sm_86", name);
  }
  compute_capability = static_cast<int>(*given);
  int known = compute_capability;
  while (known > kOldestComputeCapability && architecture_of(known) == nullptr) --known;
  return *architecture_of(std::max(known, kOldestComputeCapability));
}

DeviceDescription device_from(Json json) {
  constexpr double kUsableShare = 0.9;
  constexpr double kSustainedShare = 0.8;
  constexpr int kMostSms = 1 << 16;
  Json costs;
  if (json.is_object() && json.contains("costs")) {
    costs = json.at("costs");
    json.erase("costs");
  }
  const Fields fields = fields_from_json(json);
  for (const auto& [name, value] : fields) {
    if (std::ranges::find(kDeviceFields, name) == kDeviceFields.end()) {
      bad_input("there is no field \"{}\"; a device has {}", name, join(kDeviceFields, ", "));
    }
  }

  DeviceDescription device;
  device.name = fields.text("name");
  const Architecture& architecture = architecture_named(fields.text("arch"), device.compute_capability);
  check_generation(device);
  const int64_t sm_count = fields.integer("sm_count");
  if (sm_count < 1 || sm_count > kMostSms)
    bad_input("\"sm_count\" is {}, but must be from 1 to {}", sm_count, kMostSms);
  device.sm_count = static_cast<int>(sm_count);
  device.shared_bytes_per_sm = architecture.shared_bytes_per_sm;
  device.limits.shared_bytes = architecture.shared_bytes_per_block;
  device.l2_bytes = static_cast<int64_t>(positive_field(fields, "l2_bytes"));
  device.clock_mhz = positive_field(fields, "boost_megahertz");

  const double gigabytes = positive_field(fields, "peak_gigabytes_per_second");
  const double teraflops = positive_field(fields, "peak_teraflops");
  device.peak_bytes_per_us = gigabytes * 1e3;
  device.usable_bytes_per_us = positive_field_or(fields, "usable_gigabytes_per_second", kUsableShare * gigabytes) * 1e3;
  device.flops_per_us = positive_field_or(fields, "sustained_teraflops", kSustainedShare * teraflops) * 1e6;
  if (costs.is_string()) {
    device.costs = described_device(costs.get<std::string>()).costs;
  } else {
    device.costs = costs.is_null() ? costs_from_figures(device, teraflops * 1e6) : fitted_costs(costs);
  }
  return device;
}

}  // namespace

DeviceDescription described_device(std::string_view short_name) {
  for (const DeviceFile& file : device_files()) {
    if (file.short_name == short_name) return device_from(parse_json(file.json, file.short_name));
  }
  bad_input("there is no device \"{}\"; the described ones are {}", short_name, join(described_device_names(), ", "));
}

std::vector<std::string> described_device_names() {
  std::vector<std::string> names;
  for (const DeviceFile& file : device_files()) names.emplace_back(file.short_name);
  return names;
}

DeviceDescription read_device_file(const std::filesystem::path& path) {
  const Json json = parse_json(read_file(path, kMebibyte), path.string());
  try {
    return device_from(json);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

}  // namespace gs
