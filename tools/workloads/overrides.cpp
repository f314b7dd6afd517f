#include "tools/workloads/overrides.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "tools/workloads/dtypes.h"
#include "tools/workloads/source.h"

namespace gs {

void erase_format_fields(Fields& fields) {
  for (const char* bound :
       {"activations", "layout", "group_size", "zero_points", "scale_format", "act_order", "rounding"})
    fields.erase(bound);
}

void check_overrides(const Fields& overrides, const std::vector<WorkItem>& items) {
  for (const Fields::Field& flag : overrides) {
    const std::string& name = flag.first;
    const auto states_size = [&](const WorkItem& item) {
      return name != "group_size" && std::get_if<int64_t>(item.fields.find(name)) != nullptr;
    };
    const auto takes_it = [&](const WorkItem& item) {
      return operation_has_field(to_text(*item.fields.find("op")), name);
    };
    if (name == "op" || name == "name" || std::any_of(items.begin(), items.end(), states_size))
      bad_input("--{0} describes one problem and cannot go with a file; to filter the file, use --where {0}=...", name);
    if (std::none_of(items.begin(), items.end(), takes_it))
      bad_input("no problem of this file has a field \"{}\" for its flag to set", name);
  }
}

Fields overridden(Fields fields, const Fields& overrides) {
  const Value* weights = overrides.find("weights");
  const Value* own_weights = fields.find("weights");
  if (weights != nullptr && (own_weights == nullptr || *own_weights != *weights)) {
    const auto is_fp16 = [&](const char* name) { return fields.has(name) && to_text(*fields.find(name)) == "fp16"; };
    const bool is_fp16_model = is_fp16("weights") || is_fp16("activations") || is_fp16("output");
    if (is_fp16("output")) fields.erase("output");
    erase_format_fields(fields);
    if (is_fp16_model && !overrides.has("activations")) {
      fields.set("weights", to_text(*weights));
      set_model_format(fields, "fp16");
    }
  }
  for (const auto& [name, value] : overrides) {
    if (operation_has_field(to_text(*fields.find("op")), name)) fields.set(name, value);
  }
  return fields;
}

}  // namespace gs
