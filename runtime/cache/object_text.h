#pragma once

#include <string>
#include <string_view>

#include "runtime/base/fields.h"
#include "runtime/cache/entry.h"

namespace gs {

// Builds a JSON object for people to read and diff: a space after each separator, and line breaks where asked for.
class ObjectText {
 public:
  ObjectText& add(std::string_view name, const Value& value);
  ObjectText& add(const Fields& fields);
  ObjectText& add(const UnknownMembers& members);

  // `json` is already JSON.
  ObjectText& add_json(std::string_view name, std::string_view json);

  // The next member starts a line.
  ObjectText& new_line(int indent);

  std::string text() const { return text_ + "}"; }

 private:
  std::string text_ = "{";
  int next_indent_ = -1;
};

// A JSON list of `text_of(item)`, each on its own line unless `indent` is negative.
template <class Items, class TextOf>
std::string list_text(const Items& items, TextOf text_of, int indent = -1) {
  std::string text = "[";
  for (const auto& item : items) {
    if (text.size() > 1) text += indent < 0 ? ", " : ",";
    if (indent >= 0) text.append("\n").append(indent, ' ');
    text += text_of(item);
  }
  if (indent >= 0 && text.size() > 1) text.append("\n").append(indent - 2, ' ');
  text += ']';
  return text;
}

}  // namespace gs
