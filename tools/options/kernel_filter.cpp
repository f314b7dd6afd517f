#include "tools/options/kernel_filter.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"

namespace gs {

Fields filter_fields(const ConfigEntry& entry) {
  Fields fields = entry.knobs;
  fields.set("name", entry.name);
  fields.set("kernel", entry.family);
  fields.set("arch", entry.arch);
  fields.set("valid", entry.faults.empty());
  return fields;
}

bool KernelFilter::keeps(const Fields& fields) {
  bool kept = true;
  for (const Condition& condition : conditions_) {
    const Value* value = fields.find(condition.name);
    if (value != nullptr) names_seen_.insert(condition.name);
    kept = kept && value != nullptr && condition.holds_for(to_text(*value));
  }
  return kept;
}

void KernelFilter::require_known_names() const {
  for (const Condition& condition : conditions_) {
    const auto has_knob = [&](const KernelFamily& family) { return find_knob(family, condition.name) != nullptr; };
    if (!names_seen_.contains(condition.name) &&
        std::none_of(kernel_families().begin(), kernel_families().end(), has_knob))
      bad_input("--where names \"{}\", which no kernel has; `gemmsmith list --knobs` has the keys", condition.name);
  }
}

}  // namespace gs
