// Calls into the C interface, with exceptions for statuses.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>

#include "gemmsmith/gemmsmith.h"

namespace binding {

namespace nb = nanobind;

struct Op {
  std::shared_ptr<gemmsmith_op> handle;
};

inline void check(gemmsmith_status status) {
  if (status == GEMMSMITH_OK) return;
  PyObject* kind = PyExc_RuntimeError;
  if (status == GEMMSMITH_BAD_INPUT) kind = PyExc_ValueError;
  if (status == GEMMSMITH_UNSUPPORTED) kind = PyExc_NotImplementedError;
  PyErr_Format(kind, "%s", gemmsmith_last_error());
  throw nb::python_error();
}

template <class Function, class... Arguments>
gemmsmith_status status_without_gil(Function function, Arguments... arguments) {
  const nb::gil_scoped_release release;
  return function(arguments...);
}

template <class Function, class... Arguments>
void call_without_gil(Function function, Arguments... arguments) {
  check(status_without_gil(function, arguments...));
}

inline void* pointer_to(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace binding
