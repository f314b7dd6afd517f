#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/base/json.h"

namespace gs {

// Typed access to one object of a model's files, which outlives it. Null counts as missing, and a member of another
// type is bad input.
class Settings {
 public:
  // No size of a model comes near it, and a product of two cannot overflow.
  static constexpr int64_t kMaxSize = int64_t{1} << 24;

  Settings() = default;  // has no members
  Settings(const Json& json, std::string_view name);

  const Json* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  int64_t size(std::string_view key) const;  // from 1
  int64_t size_or(std::string_view key, int64_t otherwise) const { return has(key) ? size(key) : otherwise; }
  int64_t integer_or(std::string_view key, int64_t least, int64_t otherwise) const;
  bool flag_or(std::string_view key, bool otherwise) const;
  std::string word(std::string_view key) const;  // in lower case; empty if missing

  // Each is empty if the member is missing.
  std::vector<std::string> strings(std::string_view key) const;  // of a list, or of a list of lists
  std::vector<int64_t> integers(std::string_view key) const;
  Settings object(std::string_view key) const;
  std::vector<std::pair<std::string, Settings>> objects(std::string_view key) const;  // the members of an object

 private:
  const Json* json_ = nullptr;
};

}  // namespace gs
