#include "tools/workloads/model/settings.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

[[noreturn]] void refuse_setting(std::string_view key, const Json& json, std::string_view expected) {
  bad_input("\"{:.200}\" is {}, but must be {}", key, describe_json(json), expected);
}

int64_t setting_as_integer(std::string_view key, const Json& json, int64_t least) {
  const Value value = json.is_number() ? value_from_json(json, key) : Value(false);
  const auto* whole = std::get_if<int64_t>(&value);
  if (whole == nullptr || *whole < least || *whole > Settings::kMaxSize)
    refuse_setting(key, json, fmt::format("a whole number from {} to {}", least, Settings::kMaxSize));
  return *whole;
}

}  // namespace

Settings::Settings(const Json& json, std::string_view name) : json_(&json) {
  if (!json.is_object()) refuse_setting(name, json, "an object");
}

const Json* Settings::find(std::string_view key) const {
  if (json_ == nullptr) return nullptr;
  for (const auto& [name, value] : json_->get_ref<const Json::object_t&>()) {
    if (name == key) return value.is_null() ? nullptr : &value;
  }
  return nullptr;
}

int64_t Settings::size(std::string_view key) const {
  if (!has(key)) bad_input("\"{}\" is missing", key);
  return integer_or(key, 1, 0);
}

int64_t Settings::integer_or(std::string_view key, int64_t least, int64_t otherwise) const {
  const Json* value = find(key);
  return value == nullptr ? otherwise : setting_as_integer(key, *value, least);
}

bool Settings::flag_or(std::string_view key, bool otherwise) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) refuse_setting(key, *value, "true or false");
  return value == nullptr ? otherwise : value->get<bool>();
}

std::string Settings::word(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string()) refuse_setting(key, *value, "a string");
  return value == nullptr ? "" : ascii_lower(trim_blanks(value->get_ref<const std::string&>()));
}

std::vector<std::string> Settings::strings(std::string_view key) const {
  const Json* list = find(key);
  std::vector<std::string> strings;
  if (list == nullptr) return strings;
  if (list->is_object()) refuse_setting(key, *list, "a list of strings");
  const auto add = [&](const Json& item) {
    if (!item.is_string()) bad_input("\"{}\" holds {}, but must hold strings", key, describe_json(item));
    strings.push_back(item.get<std::string>());
  };
  for (const Json& part : *list) {  // a lone string counts as a list of one
    if (part.is_array()) {
      for (const Json& item : part) add(item);
    } else {
      add(part);
    }
  }
  return strings;
}

std::vector<int64_t> Settings::integers(std::string_view key) const {
  const Json* list = find(key);
  std::vector<int64_t> integers;
  if (list == nullptr) return integers;
  if (!list->is_array()) refuse_setting(key, *list, "a list of whole numbers");
  for (const Json& item : *list) integers.push_back(setting_as_integer(key, item, 0));
  return integers;
}

Settings Settings::object(std::string_view key) const {
  const Json* value = find(key);
  return value == nullptr ? Settings() : Settings(*value, key);
}

std::vector<std::pair<std::string, Settings>> Settings::objects(std::string_view key) const {
  std::vector<std::pair<std::string, Settings>> members;
  const Json* parent = object(key).json_;
  if (parent == nullptr) return members;
  for (const auto& [name, value] : parent->get_ref<const Json::object_t&>())
    members.emplace_back(name, Settings(value, name));
  return members;
}

}  // namespace gs
