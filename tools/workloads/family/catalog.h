// The descriptions of model families and of their blocks. docs/families.md has the format.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "runtime/base/json.h"

namespace gs {

struct ModelIdentity {
  std::string type;
  std::string class_name;  // may be empty
  bool is_wrapped;         // the class is a multimodal model's, and the type its language model's
};

class FamilyCatalog {
 public:
  // The built-in descriptions, with a user's merged over them. Throws bad input.
  explicit FamilyCatalog(const std::optional<std::filesystem::path>& user_file);

  // The name of the model's description, if it has one.
  std::optional<std::string> family_of(const ModelIdentity& model) const;

  // With every "like" in it resolved. Throws bad input for an unknown name or key.
  Json description(std::string_view name) const;

 private:
  void add(const Json& file, std::string_view source);
  Json inherited(const Json& node, int depth) const;
  Json resolved(const Json& node, int depth, int& nodes) const;
  bool is_family(const std::string& key) const;

  std::map<std::string, std::shared_ptr<const Json>>
      entries_;                // by their names in lower case, letters and digits alone
  std::set<std::string> own_;  // the user's
};

}  // namespace gs
