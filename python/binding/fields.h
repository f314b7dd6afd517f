// Fills the C interface's structs from dictionaries. Pointers and enumerators arrive as numbers, which the Python side
// has checked.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "gemmsmith/gemmsmith.h"

namespace binding {

namespace nb = nanobind;

[[noreturn]] inline void refuse(PyObject* kind, std::string_view name, nb::handle value, const std::string& rule) {
  PyErr_Format(kind, "\"%s\" is %R, but must be %s", std::string(name).c_str(), value.ptr(), rule.c_str());
  throw nb::python_error();
}

template <class Value>
void convert(std::string_view name, nb::handle given, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    value = static_cast<Value>(nb::cast<int>(given));
  } else if constexpr (std::is_same_v<Value, const char*>) {
    if (!nb::try_cast(given, value)) refuse(PyExc_TypeError, name, given, "a string");
  } else if constexpr (std::is_pointer_v<Value>) {
    value = reinterpret_cast<Value>(nb::cast<uintptr_t>(given));  // NOLINT(performance-no-int-to-ptr)
  } else if (!nb::try_cast(given, value)) {
    refuse(PyExc_TypeError, name, given, std::is_integral_v<Value> ? "an integer of the C field's size" : "a number");
  }
}

template <class Struct>
struct Field {
  std::string_view name;
  size_t offset;
  void (*set)(std::string_view name, nb::handle given, Struct& filled);
};

template <class Struct>
std::span<const Field<Struct>> fields_of();

template <class Struct>
const Field<Struct>& field_named(std::string_view name) {
  const std::span<const Field<Struct>> fields = fields_of<Struct>();
  const auto field = std::ranges::find(fields, name, &Field<Struct>::name);
  if (field == fields.end()) throw nb::type_error(("there is no argument " + std::string(name)).c_str());
  return *field;
}

// None leaves a field at its default.
template <class Struct>
Struct struct_from(const nb::dict& values) {
  Struct filled{};
  filled.struct_size = sizeof filled;
  for (const auto [key, value] : values) {
    if (value.is_none()) continue;
    const std::string_view name = nb::cast<const char*>(key);
    field_named<Struct>(name).set(name, value, filled);
  }
  return filled;
}

}  // namespace binding
