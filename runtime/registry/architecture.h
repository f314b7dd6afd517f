#pragma once

#include <string_view>

#include "runtime/registry/kernel_family.h"

namespace gs {

const Architecture* find_architecture(std::string_view name);

// 0 if a cubin for `architecture` cannot run on a device of this compute capability; otherwise larger is closer.
int architecture_fit(const Architecture& architecture, int compute_capability);

// Whether a registry holds its PTX too, which the driver can compile for any later GPU.
bool keeps_ptx(const Architecture& architecture);

// The row of a generation, such as sm_86 for 86; null for one that has none.
const Architecture* architecture_of(int compute_capability);

}  // namespace gs
