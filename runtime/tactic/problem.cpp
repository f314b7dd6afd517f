#include "runtime/tactic/problem.h"

#include <algorithm>
#include <string>

#include "runtime/base/error.h"

namespace gs {

std::unique_ptr<Tactic> Problem::tactic_named(const Target& target, std::string_view name) const {
  for (auto& tactic : tactics(target)) {
    if (tactic->name() == name) return std::move(tactic);
  }
  return nullptr;
}

namespace {

template <class Rows>
std::string names_of_rows(const Rows& rows) {
  std::string names;
  for (const auto& row : rows) names += fmt::format("{}{}", names.empty() ? "" : ", ", row.name);
  return names;
}

}  // namespace

const Operation& operation_of(const Fields& fields) {
  const std::string name = fields.has("op") ? fields.text("op") : "gemm";
  for (const Operation& operation : operations()) {
    if (operation.name == name) return operation;
  }
  bad_input("\"op\" is \"{}\", but must be one of {}", name, names_of_rows(operations()));
}

std::unique_ptr<Problem> make_problem(const Fields& fields) {
  const Operation& operation = operation_of(fields);
  for (const Fields::Field& field : fields) {
    const auto names_it = [&](const FieldHelp& help) { return help.name == field.first; };
    if (field.first != "op" && std::none_of(operation.fields.begin(), operation.fields.end(), names_it)) {
      bad_input("{} has no field \"{}\"; its fields are {}", operation.name, field.first,
                names_of_rows(operation.fields));
    }
  }
  return operation.make(fields);
}

double floor_us(const Work& work, const DeviceDescription& device) {
  return std::max(work.bytes / device.usable_bytes_per_us, work.flops / (device.flops_per_us * work.rate_factor));
}

}  // namespace gs
