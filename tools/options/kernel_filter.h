// --where, for kernels.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "cubin_gen/config/entry.h"
#include "tools/options/common_options.h"

namespace gs {

// The entry's knobs, with "name", "kernel", "arch" and "valid".
Fields filter_fields(const ConfigEntry& entry);

class KernelFilter {
 public:
  explicit KernelFilter(std::vector<Condition> conditions) : conditions_(std::move(conditions)) {}

  // A kernel that lacks a condition's field is not kept.
  bool keeps(const Fields& fields);

  // Throws bad input for a condition whose name is no knob and was in no kernel seen: it is a typing error.
  void require_known_names() const;

 private:
  std::vector<Condition> conditions_;
  std::set<std::string> names_seen_;
};

}  // namespace gs
