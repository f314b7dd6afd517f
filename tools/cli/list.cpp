#include <algorithm>
#include <optional>

#include "cubin_gen/config/entry.h"
#include "runtime/base/error.h"
#include "runtime/device/builtin_registry.h"
#include "runtime/registry/knobs.h"
#include "tools/cli/commands.h"
#include "tools/options/common_options.h"
#include "tools/options/kernel_filter.h"
#include "tools/report/console.h"
#include "tools/report/kernel_listing.h"

namespace gs {
namespace {

ListedKernel listed_kernel(ConfigEntry entry, int64_t static_shared_bytes) {
  Fields resources;
  if (entry.footprint.threads > 0) {
    resources = {{"threads", entry.footprint.threads},
                 {"shared_bytes", entry.footprint.shared_bytes + static_shared_bytes}};
  }
  return {std::move(entry), std::move(resources)};
}

std::vector<ListedKernel> list_registry(const Registry& registry) {
  std::vector<ListedKernel> rows;
  for (const Kernel& kernel : registry.kernels()) {
    for (const KernelVariant& variant : kernel.variants) {
      const CheckedKnobs checked = check_variant(kernel, variant).checked;
      ListedKernel& row = rows.emplace_back(listed_kernel({registry.source(), variant.name, kernel.family, kernel.arch,
                                                           checked.knobs, checked.footprint, checked.faults},
                                                          kernel.static_shared_bytes));
      row.resources.set("registers", kernel.registers);
      row.resources.set("cubin", kernel.name);
      row.resources.set("hash", kernel.hash);
    }
  }
  if (std::ranges::any_of(rows, [](const ListedKernel& row) { return !row.entry.faults.empty(); })) {
    print_warning(
        fmt::format("{} is from another release; gemmsmith-gen rebuilds it from its configs", registry.source()));
  }
  return rows;
}

std::vector<ListedKernel> list_file(const std::filesystem::path& path) {
  const bool is_named_json = path.extension() == ".json";
  const std::string bytes = read_file(path, is_named_json ? kMaxConfigBytes : kMaxRegistryBytes);
  if (starts_like_registry(bytes) || (!is_named_json && bytes.find('\0') != std::string::npos))
    return list_registry(Registry(bytes, path.string()));
  const Config config = parse_config(bytes, path.string());
  for (const std::string& warning : config.warnings) print_warning(warning);
  std::vector<ListedKernel> rows;
  for_each_entry(config, [&](ConfigEntry entry) { rows.push_back(listed_kernel(std::move(entry), 0)); });
  return rows;
}

Fields listed_fields(const ListedKernel& row) {
  Fields fields = filter_fields(row.entry);
  for (const auto& [name, value] : row.resources) fields.set(name, value);
  return fields;
}

// Rows without the key come last, in either direction.
void sort_listed(std::vector<ListedKernel>& rows, const std::string& order) {
  const bool descending = order.ends_with(":desc");
  const std::string key = descending ? order.substr(0, order.rfind(':')) : order;
  std::vector<std::pair<Value, ListedKernel>> keyed;
  std::vector<ListedKernel> rest;
  for (ListedKernel& row : rows) {
    const Fields fields = listed_fields(row);
    if (const Value* value = fields.find(key)) {
      keyed.emplace_back(*value, std::move(row));
    } else {
      rest.push_back(std::move(row));
    }
  }
  if (keyed.empty() && !rest.empty()) bad_input("--sort names \"{}\", which none of these kernels has", key);
  std::stable_sort(keyed.begin(), keyed.end(),
                   [&](const auto& a, const auto& b) { return descending ? b.first < a.first : a.first < b.first; });
  auto next =
      std::transform(keyed.begin(), keyed.end(), rows.begin(), [](auto& pair) { return std::move(pair.second); });
  std::move(rest.begin(), rest.end(), next);
}

std::vector<ListedKnob> list_knobs(const Arguments& arguments) {
  KernelFilter filter(read_conditions(arguments));
  std::vector<ListedKnob> rows;
  for (const KernelFamily& family : kernel_families()) {
    Knob arch{.key = "arch", .label = "", .default_value = std::string(family.architectures.front())};
    arch.meaning = "The GPU to compile for";
    for (const std::string_view name : family.architectures) arch.choices.emplace_back(std::string(name));
    std::vector<Knob> knobs = {arch};
    knobs.insert(knobs.end(), family.knobs.begin(), family.knobs.end());
    for (const Knob& knob : knobs) {
      const Fields fields = {{"kernel", std::string(family.name)},
                             {"key", std::string(knob.key)},
                             {"stage", knob.stage == KnobStage::kCompile ? "compile" : "launch"},
                             {"values", describe_allowed_values(knob)},
                             {"meaning", std::string(knob.meaning)}};
      if (filter.keeps(fields)) rows.push_back({fields, knob.default_value});
    }
  }
  filter.require_known_names();
  return rows;
}

int run_list(const Arguments& arguments) {
  if (arguments.has("knobs")) {
    const std::vector<ListedKnob> knobs = list_knobs(arguments);
    arguments.has("json") ? print_knobs_json(knobs) : print_knobs_table(knobs);
    return kExitSuccess;
  }
  if (arguments.has("FILE") && arguments.has("registry")) bad_input("give a FILE or --registry, not both");
  const auto file = arguments.has("FILE") ? arguments.text("FILE") : arguments.text("registry");
  KernelFilter filter(read_conditions(arguments));
  std::vector<ListedKernel> rows = file ? list_file(*file) : list_registry(builtin_registry());
  std::erase_if(rows, [&](const ListedKernel& row) { return !filter.keeps(listed_fields(row)); });
  filter.require_known_names();
  const std::vector<std::string> orders = comma_separated(arguments.text("sort").value_or(""));
  for (auto order = orders.rbegin(); order != orders.rend(); ++order) {
    if (!order->empty()) sort_listed(rows, *order);
  }
  arguments.has("json") ? print_kernels_json(rows) : print_kernels_table(rows);
  return kExitSuccess;
}

}  // namespace

Command list_command() {
  return {"list",
          "List the built-in kernels, a registry's, or what a config expands to",
          {{.name = "FILE", .help = "A kernel config or a registry"},
           registry_option(),
           where_option(),
           {"sort", "KEY[:desc],...", "Sort by name, registers, shared_bytes, threads or any knob"},
           {.name = "knobs", .help = "List the keys that a config can set instead"},
           json_option()},
          run_list};
}

}  // namespace gs
