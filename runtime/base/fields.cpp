#include "runtime/base/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "runtime/base/error.h"

namespace gs {
namespace {

template <class Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

template <class Type>
const Type& typed_field(const Fields& fields, std::string_view name, std::string_view expected) {
  const Value* value = fields.find(name);
  if (value == nullptr) bad_input("\"{}\" is missing", name);
  if (const auto* typed = std::get_if<Type>(value)) return *typed;
  const std::string_view quote = std::holds_alternative<std::string>(*value) ? "\"" : "";
  bad_input("\"{}\" is {}{}{}, but must be {}", name, quote, to_text(*value), quote, expected);
}

}  // namespace

std::string to_text(const Value& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

Value value_from_text(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  if (const auto integer = whole_text_as<int64_t>(text)) return *integer;
  if (const auto number = whole_text_as<double>(text); number && std::isfinite(*number)) return *number;
  return std::string(text);
}

Fields::Fields(std::initializer_list<Field> fields) {
  for (const auto& [name, value] : fields) set(name, value);
}

void Fields::set(std::string_view name, Value value) {
  for (Field& field : fields_) {
    if (field.first == name) {
      field.second = std::move(value);
      return;
    }
  }
  fields_.emplace_back(name, std::move(value));
}

void Fields::erase(std::string_view name) {
  std::erase_if(fields_, [&](const Field& field) { return field.first == name; });
}

const Value* Fields::find(std::string_view name) const {
  for (const Field& field : fields_) {
    if (field.first == name) return &field.second;
  }
  return nullptr;
}

bool Fields::flag(std::string_view name) const { return typed_field<bool>(*this, name, "true or false"); }

int64_t Fields::integer(std::string_view name) const {
  return typed_field<int64_t>(*this, name, "a whole number below 2^63");
}

double Fields::number(std::string_view name) const {
  if (const auto* whole = std::get_if<int64_t>(find(name))) return static_cast<double>(*whole);
  return typed_field<double>(*this, name, "a number");
}

const std::string& Fields::text(std::string_view name) const {
  return typed_field<std::string>(*this, name, "a string");
}

std::string Fields::describe() const {
  std::string line;
  for (const auto& [name, value] : fields_)
    line += fmt::format("{}{}={}", line.empty() ? "" : " ", name, to_text(value));
  return line;
}

bool Fields::operator==(const Fields& other) const {
  return fields_.size() == other.fields_.size() && std::all_of(begin(), end(), [&](const Field& field) {
           const Value* theirs = other.find(field.first);
           return theirs != nullptr && *theirs == field.second;
         });
}

}  // namespace gs
