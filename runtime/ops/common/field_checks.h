// Checks on the fields of a problem. Each throws bad input that names the field.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/base/error.h"
#include "runtime/base/fields.h"

namespace gs {

inline int64_t size_field(const Fields& fields, std::string_view name, int64_t least) {
  const int64_t value = fields.integer(name);
  if (value < least) bad_input("\"{}\" is {}, but must be at least {}", name, value, least);
  return value;
}

inline void refuse_idle_field(bool is_set, bool applies, std::string_view name, std::string_view applies_to) {
  if (is_set && !applies) bad_input("\"{}\" is set, but applies only to {}; leave it out", name, applies_to);
}

}  // namespace gs
