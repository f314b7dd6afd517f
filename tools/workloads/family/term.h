#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "runtime/base/json.h"

namespace gs {

// The value of an expression. The accessors throw bad input, naming `origin`, for a value of another kind.
struct Term {
  // No size of a model comes near it, and a product of two cannot overflow.
  static constexpr int64_t kMaxSize = int64_t{1} << 30;

  static Term of(const Json& json, std::string origin);

  bool is_null() const { return std::holds_alternative<std::monostate>(value); }
  bool truth() const;  // as in Python
  bool flag() const;   // the same, but no string, as "false" would be true
  double number() const;
  int64_t size(int64_t least = 1) const;
  int64_t length() const;               // of a list or a string
  std::optional<Value> scalar() const;  // nothing for null

  // A member of an object, an item of a list or a letter of a string. Null if there is none, but past a list's end.
  Term at(const Term& index) const;

  // Whether this list, or this string of words or numbers between commas or spaces, holds `item`.
  bool holds(const Term& item) const;

  std::variant<std::monostate, bool, double, std::string, const Json*> value = {};  // a list or object outlives it
  std::string origin = {};                                                          // a config's key, or an expression
};

}  // namespace gs
