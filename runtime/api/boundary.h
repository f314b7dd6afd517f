// What every C entry point needs. One looks like this:
//
//   gemmsmith_status gemmsmith_gemm_prepare(gemmsmith_runner* runner, const gemmsmith_gemm_problem* problem,
//                                           gemmsmith_op** op) {
//     return gs::guarded([&] {
//       const auto given = gs::read_struct(problem, "problem");
//       gs::prepare_op(runner, make_gemm_problem(given), given.max_m, op);
//     });
//   }
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "gemmsmith/runner.h"
#include "runtime/base/error.h"
#include "runtime/runner/prepared.h"

namespace gs {

// Keeps the message for gemmsmith_last_error, and gives the status back.
gemmsmith_status keep_message(gemmsmith_status status, const char* message) noexcept;

// The same for the exception of a catch block.
gemmsmith_status status_of_current_exception() noexcept;
const char* last_error() noexcept;

template <class Body>
gemmsmith_status guarded(const Body& body) noexcept {
  try {
    body();
    return GEMMSMITH_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

// Throws bad input, naming the argument, for a null pointer.
template <class Type>
Type& required(Type* pointer, std::string_view name) {
  if (pointer == nullptr) bad_input("\"{}\" is null", name);
  return *pointer;
}

void read_sized_struct(const void* given, void* ours, size_t our_bytes, std::string_view name);
void write_sized_struct(void* given, const void* ours, size_t our_bytes, std::string_view name);

// A caller's struct as this release knows it. An older, shorter one has the rest at zero; a newer, longer one is
// refused if it sets anything that this release does not know.
template <class Struct>
Struct read_struct(const Struct* given, std::string_view name) {
  Struct ours;
  read_sized_struct(given, &ours, sizeof ours, name);
  if constexpr (requires { ours.reserved; }) {
    if (ours.reserved != 0)
      fail(ErrorKind::kUnsupported, "\"{}\" sets a field that this release reserves: zero it, or upgrade the library",
           name);
  }
  return ours;
}

// Fills as much of a caller's struct as its struct_size says, with zeros past what this release knows.
template <class Struct>
void write_struct(Struct* given, const Struct& ours, std::string_view name) {
  write_sized_struct(given, &ours, sizeof ours, name);
}

// The bodies of an operation's _prepare and _supported. The second throws what the first would, but loads nothing.
void prepare_op(gemmsmith_runner* runner, std::unique_ptr<Problem> problem, int64_t max_m, gemmsmith_op** op);
void check_supported(const gemmsmith_runner* runner, const Problem& problem, int64_t max_m);

// prepare_op for a problem that its fields describe in full. A model's equal layers then share one Prepared, and so
// its cost and its warnings.
void prepare_shared_op(gemmsmith_runner* runner, std::unique_ptr<Problem> problem, int64_t max_m, gemmsmith_op** op);

Device& device_of(const gemmsmith_runner* runner);
const Prepared& prepared_of(const gemmsmith_op* op);

// Throws bad input if `prepared` is another operation's.
template <class Concrete>
const Concrete& problem_as(const Prepared& prepared, std::string_view operation) {
  const auto* problem = dynamic_cast<const Concrete*>(&prepared.problem());
  if (problem == nullptr) {
    bad_input("\"op\" was prepared for {}, but this call needs one for {}", prepared.problem().fields().text("op"),
              operation);
  }
  return *problem;
}

// Throws bad input for a null pointer with a size, or a size past 2^63.
Workspace workspace_of(void* data, size_t bytes);

}  // namespace gs
