#include "runtime/cache/object_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/json.h"

namespace gs {
namespace {

// Nearly every string needs no escape, and the library's writer takes long to set up.
std::string json_string(std::string_view text) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  if (!std::all_of(text.begin(), text.end(), is_plain)) return json_text(Json(text));
  return std::string("\"").append(text).append("\"");
}

}  // namespace

ObjectText& ObjectText::add(std::string_view name, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return add_json(name, json_string(*text));
  return add_json(name, to_text(value));
}

ObjectText& ObjectText::add(const Fields& fields) {
  for (const auto& [name, value] : fields) add(name, value);
  return *this;
}

ObjectText& ObjectText::add(const UnknownMembers& members) {
  for (const auto& [name, json] : members) add_json(name, json);
  return *this;
}

ObjectText& ObjectText::add_json(std::string_view name, std::string_view json) {
  if (text_.size() > 1) text_ += next_indent_ < 0 ? ", " : ",";
  if (next_indent_ >= 0) text_.append("\n").append(next_indent_, ' ');
  next_indent_ = -1;
  text_.append(json_string(name)).append(": ").append(json);
  return *this;
}

ObjectText& ObjectText::new_line(int indent) {
  next_indent_ = indent;
  return *this;
}

}  // namespace gs
