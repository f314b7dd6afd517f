#include "tools/workloads/family/term.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

[[noreturn]] void refuse_term(const Term& term, std::string_view expected) {
  if (term.is_null()) bad_input("\"{}\" is missing", term.origin);
  const auto* json = std::get_if<const Json*>(&term.value);
  bad_input("\"{}\" is {}, but must be {}", term.origin,
            describe_json(json != nullptr ? **json : json_from_value(term.scalar().value())), expected);
}

}  // namespace

Term Term::of(const Json& json, std::string origin) {
  Term term{.origin = std::move(origin)};
  if (json.is_boolean()) term.value = json.get<bool>();
  if (json.is_number()) term.value = json.get<double>();
  if (json.is_string()) term.value = json.get<std::string>();
  if (json.is_structured()) term.value = &json;
  return term;
}

bool Term::truth() const {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* real = std::get_if<double>(&value)) return *real != 0;
  if (const auto* text = std::get_if<std::string>(&value)) return !text->empty();
  return !is_null() && !std::get<const Json*>(value)->empty();
}

bool Term::flag() const {
  if (std::holds_alternative<std::string>(value)) refuse_term(*this, "true or false");
  return truth();
}

double Term::number() const {
  if (!std::holds_alternative<double>(value)) refuse_term(*this, "a number");
  return std::get<double>(value);
}

int64_t Term::size(int64_t least) const {
  const auto* real = std::get_if<double>(&value);
  if (real == nullptr || *real != std::trunc(*real) || *real < static_cast<double>(least) || *real > kMaxSize)
    refuse_term(*this, fmt::format("a whole number from {} to {}", least, kMaxSize));
  return static_cast<int64_t>(*real);
}

int64_t Term::length() const {
  if (const auto* text = std::get_if<std::string>(&value)) return std::ssize(*text);
  if (!std::holds_alternative<const Json*>(value)) refuse_term(*this, "a list");
  return std::ssize(*std::get<const Json*>(value));
}

std::optional<Value> Term::scalar() const {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* real = std::get_if<double>(&value)) return value_from_json(*real, origin);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (is_null()) return std::nullopt;
  refuse_term(*this, "a number, a string, true or false");
}

Term Term::at(const Term& index) const {
  const Value key = index.scalar().value_or("");
  const auto* position = std::get_if<int64_t>(&key);
  Term found{.origin = position != nullptr ? fmt::format("{}[{}]", origin, *position) : origin + "." + to_text(key)};
  const auto check_length = [&](size_t length) {
    if (*position < 0 || static_cast<size_t>(*position) >= length)
      bad_input("\"{}\" has {} items, but number {} is needed", origin, length, *position);
  };
  if (const auto* text = std::get_if<std::string>(&value); text != nullptr && position != nullptr) {
    check_length(text->size());
    found.value = text->substr(*position, 1);
  }
  const auto* held = std::get_if<const Json*>(&value);
  if (held == nullptr) return found;
  const Json& json = **held;
  if (json.is_array()) {
    if (position == nullptr) return found;
    check_length(json.size());
    return of(json[*position], found.origin);
  }
  // transformers writes a layer's number as a key with leading zeros.
  for (const auto& [name, member] : json.get_ref<const Json::object_t&>()) {
    if (position != nullptr ? value_from_text(name) == key : Value(name) == key) return of(member, found.origin);
  }
  return found;
}

bool Term::holds(const Term& item) const {
  if (is_null() || item.is_null()) return false;
  if (const auto* text = std::get_if<std::string>(&value)) {
    std::string words = *text;
    std::replace(words.begin(), words.end(), ',', ' ');
    return lists_word(words, to_text(item.scalar().value()));
  }
  const auto* list = std::get_if<const Json*>(&value);
  if (list == nullptr) refuse_term(*this, "a list");
  return std::ranges::any_of(**list, [&](const Json& member) { return of(member, "").value == item.value; });
}

}  // namespace gs
