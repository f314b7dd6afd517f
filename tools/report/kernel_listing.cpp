#include "tools/report/kernel_listing.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/json.h"
#include "runtime/registry/knobs.h"
#include "tools/report/console.h"

namespace gs {

void print_kernels_json(const std::vector<ListedKernel>& rows) {
  Json list = Json::array();
  for (const auto& [entry, resources] : rows) {
    Json row = json_from_fields({{"name", entry.name},
                                 {"kernel", entry.family},
                                 {"arch", entry.arch},
                                 {"valid", entry.faults.empty()},
                                 {"reason", describe_faults(entry.faults)},
                                 {"place", entry.place}});
    for (const char* name : {"threads", "registers", "shared_bytes", "cubin", "hash"})
      row[name] = resources.has(name) ? json_from_value(*resources.find(name)) : Json();
    row["options"] = json_from_fields(entry.knobs);
    list.push_back(std::move(row));
  }
  print_json(list);
}

void print_kernels_table(const std::vector<ListedKernel>& rows) {
  const auto refused =
      std::count_if(rows.begin(), rows.end(), [](const auto& row) { return !row.entry.faults.empty(); });
  Table table({{"name"},
               {"arch"},
               {"threads", Table::kRight},
               {"registers", Table::kRight},
               {"shared bytes", Table::kRight},
               {refused > 0 ? "why it cannot be built" : ""}});
  for (const ListedKernel& row : rows) {
    const auto cell = [&](const char* name) {
      return row.resources.has(name) ? to_text(*row.resources.find(name)) : "-";
    };
    table.add({row.entry.name, row.entry.arch, cell("threads"), cell("registers"), cell("shared_bytes"),
               describe_faults(row.entry.faults)});
  }
  if (!table.empty()) table.print();
  print_note(counted(rows.size(), "row") + (refused > 0 ? fmt::format("; {} cannot be built", refused) : ""));
}

void print_knobs_json(const std::vector<ListedKnob>& rows) {
  Json list = Json::array();
  for (const auto& [fields, default_value] : rows) {
    list.push_back(json_from_fields(fields));
    list.back()["default"] = default_value ? json_from_value(*default_value) : Json();
  }
  print_json(list);
}

void print_knobs_table(const std::vector<ListedKnob>& rows) {
  Table table({{"kernel"}, {"key"}, {"set at"}, {"default"}, {"values"}, {"meaning"}});
  for (const auto& [fields, default_value] : rows) {
    table.add({fields.text("kernel"), fields.text("key"), fields.text("stage"),
               default_value ? to_text(*default_value) : "required", fields.text("values"), fields.text("meaning")});
  }
  table.print();
}

}  // namespace gs
