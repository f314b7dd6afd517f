// What `list` prints.
#pragma once

#include <optional>
#include <vector>

#include "cubin_gen/config/entry.h"

namespace gs {

struct ListedKernel {
  ConfigEntry entry;
  Fields resources;  // those that are known: a config has no registers yet
};

struct ListedKnob {
  Fields fields;  // "kernel", "key", "stage", "values" and "meaning"
  std::optional<Value> default_value;
};

void print_kernels_table(const std::vector<ListedKernel>& rows);
void print_kernels_json(const std::vector<ListedKernel>& rows);
void print_knobs_table(const std::vector<ListedKnob>& rows);
void print_knobs_json(const std::vector<ListedKnob>& rows);

}  // namespace gs
