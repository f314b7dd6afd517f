// What a family's table of knobs decides: which values are allowed, and how they reach the compiler.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/registry/kernel.h"
#include "runtime/registry/kernel_family.h"

namespace gs {

const Knob* find_knob(const KernelFamily& family, std::string_view key);

// "true or false", "one of 64, 128", "a multiple of 8 from 8 to 256".
std::string describe_allowed_values(const Knob& knob);

// For a message: a string in quotes, anything else bare.
std::string quoted_value(const Value& value);

// "key: reason; key: reason".
std::string describe_faults(const std::vector<KnobFault>& faults);

struct CheckedKnobs {
  Fields knobs;  // the allowed ones, in table order, defaults filled in
  std::vector<KnobFault> faults;
  Footprint footprint;  // zero unless the family's rules hold
};

// Holds the knobs among `settings` against the table, the family's rules and the architecture. Ignores other keys.
CheckedKnobs check_knobs(const KernelFamily& family, const Architecture& architecture, const Fields& settings);

std::optional<KnobFault> check_shared_memory(const KernelFamily& family, const Architecture& architecture,
                                             const Fields& knobs, int64_t shared_bytes);

Fields knobs_of_stage(const KernelFamily& family, const Fields& knobs, KnobStage stage);

// "GS_TILE_M=128", "GS_WEIGHTS=kFp8Block".
std::string macro_definition(std::string_view key, const Value& value);

// A registry's kernel as this release sees it, with the knobs added since it was built at their defaults.
struct CheckedVariant {
  CheckedKnobs checked;
  const KernelFamily* family = nullptr;
};
CheckedVariant check_variant(const Kernel& kernel, const KernelVariant& variant);

}  // namespace gs
