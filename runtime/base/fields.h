#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace gs {

using Value = std::variant<bool, int64_t, double, std::string>;

// As a user would type it: true, 128, 1.702, nvfp4.
std::string to_text(const Value& value);

// The inverse of to_text, for flags: whatever is no boolean or number is a string.
Value value_from_text(std::string_view text);

// Named scalars in the order they were set: a problem's fields or a kernel's knobs.
class Fields {
 public:
  using Field = std::pair<std::string, Value>;

  Fields() = default;
  Fields(std::initializer_list<Field> fields);

  void set(std::string_view name, Value value);
  void erase(std::string_view name);
  const Value* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // Each throws bad input, naming the field, if it is missing or of another type.
  bool flag(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  const std::string& text(std::string_view name) const;

  bool flag_or(std::string_view name, bool otherwise) const { return has(name) ? flag(name) : otherwise; }
  int64_t integer_or(std::string_view name, int64_t otherwise) const { return has(name) ? integer(name) : otherwise; }
  double number_or(std::string_view name, double otherwise) const { return has(name) ? number(name) : otherwise; }

  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }
  bool empty() const { return fields_.empty(); }

  // "name=value" pairs, separated by spaces.
  std::string describe() const;

  // Order does not matter.
  bool operator==(const Fields& other) const;

 private:
  std::vector<Field> fields_;
};

}  // namespace gs
