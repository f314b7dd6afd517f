#include "tools/workloads/family/catalog.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/family/files.h"

namespace gs {
namespace {

constexpr int kMaxDescriptionDepth = 16;
constexpr int kMaxDescriptionNodes = 500;

constexpr std::string_view kObjectKeys = "let defaults modules head fields";
constexpr std::string_view kTextKeys = "like path layers_path name alone name_prefix match";
constexpr std::string_view kExpressionKeys =
    "when n k batch bias residual quantized dequantized also_apart extra_rows experts top_k gated";

// "Qwen3_5Moe" and "qwen3_5_moe_text" are one family.
std::string family_key(std::string_view name) {
  std::string key = ascii_lower(trim_blanks(name));
  std::erase_if(key, [](char letter) { return letter == '_' || letter == '-' || letter == '.'; });
  if (key.ends_with("text")) key.resize(key.rfind("text"));
  return key;
}

std::string_view class_stem(std::string_view class_name) {
  for (const std::string_view suffix : {"For", "LMHead", "Model"})
    class_name = class_name.substr(0, class_name.rfind(suffix));
  return class_name;
}

Json as_description(const Json& node) { return node.is_string() ? Json{{"like", node}} : node; }

// As a JSON merge patch, but a null stays, so that it can also remove what a module inherits.
void merge_description(Json& base, const Json& patch, bool holds_modules = false) {
  for (const auto& [key, given] : patch.get_ref<const Json::object_t&>()) {
    const Json value = holds_modules ? as_description(given) : given;
    if (holds_modules && base.contains(key)) base[key] = as_description(base[key]);
    if (value.is_object() && base.contains(key) && base[key].is_object()) {
      merge_description(base[key], value, key == "modules" || key == "head");
    } else {
      base[key] = value;
    }
  }
}

void check_description_keys(const Json& node) {
  if (!node.is_object()) bad_input("found {} where a description must be", describe_json(node));
  for (const auto& [key, value] : node.get_ref<const Json::object_t&>()) {
    if (lists_word(kObjectKeys, key)) {
      if (!value.is_object()) bad_input("\"{}\" is {}, but must be an object", key, describe_json(value));
    } else if (lists_word(kTextKeys, key)) {
      if (!value.is_string()) bad_input("\"{}\" is {}, but must be a string", key, describe_json(value));
    } else if (!lists_word(kExpressionKeys, key)) {
      bad_input("\"{:.80}\" is unknown; a description has {} {} {}", key, kTextKeys, kObjectKeys, kExpressionKeys);
    }
  }
}

}  // namespace

FamilyCatalog::FamilyCatalog(const std::optional<std::filesystem::path>& user_file) {
  for (const FamilyFile& file : family_files()) add(parse_json(file.text, file.name), file.name);
  if (!user_file) return;
  const Json file = read_json_file(*user_file, kMebibyte);
  add(file, user_file->string());
  for (const auto& [name, entry] : file.get_ref<const Json::object_t&>()) {
    own_.insert(family_key(name));
    try {
      description(name);
    } catch (const Error& error) {
      bad_input("{}: \"{:.80}\": {}", user_file->string(), name, error.what());
    }
  }
}

void FamilyCatalog::add(const Json& file, std::string_view source) {
  if (!file.is_object()) bad_input("{} must hold an object of descriptions, each under its \"model_type\"", source);
  for (const auto& [name, given] : file.get_ref<const Json::object_t&>()) {
    const Json patch = as_description(given);
    if (!patch.is_object())
      bad_input("{}: \"{:.80}\" is {}, but must be a description", source, name, describe_json(given));
    std::shared_ptr<const Json>& known = entries_[family_key(name)];
    Json entry = known ? *known : Json::object();
    merge_description(entry, patch);
    known = std::make_shared<const Json>(std::move(entry));
  }
}

Json FamilyCatalog::inherited(const Json& node, int depth) const {
  if (depth > kMaxDescriptionDepth) bad_input("a description is \"like\" itself, or nests too deeply");
  check_description_keys(node);
  if (!node.contains("like")) return node;
  const auto& name = node["like"].get_ref<const std::string&>();
  const auto parent = entries_.find(family_key(name));
  if (parent == entries_.end()) bad_input("\"like\" names \"{:.80}\", which is not described", name);
  Json result = inherited(*parent->second, depth + 1);
  merge_description(result, node);
  result.erase("like");
  return result;
}

Json FamilyCatalog::resolved(const Json& node, int depth, int& nodes) const {
  if (++nodes > kMaxDescriptionNodes) bad_input("it has more than the limit of {} modules", kMaxDescriptionNodes);
  Json result = inherited(as_description(node), depth);
  for (const char* key : {"modules", "head"}) {
    if (!result.contains(key)) continue;
    Json children = Json::object();
    for (const auto& [name, child] : result[key].get_ref<const Json::object_t&>()) {
      if (!child.is_null()) children[name] = resolved(child, depth + 1, nodes);
    }
    result[key] = std::move(children);
  }
  return result;
}

Json FamilyCatalog::description(std::string_view name) const {
  int nodes = 0;
  return resolved(name, 0, nodes);
}

bool FamilyCatalog::is_family(const std::string& key) const {
  return !key.ends_with("decoder") && entries_.contains(key) && inherited(*entries_.at(key), 0).contains("layers_path");
}

std::optional<std::string> FamilyCatalog::family_of(const ModelIdentity& model) const {
  const std::string type = family_key(model.type);
  const std::string stem = family_key(class_stem(model.class_name));
  // Models that are built on another often take a type of their own, and keep the class.
  if (!is_family(type))
    return is_family(stem) && (!model.is_wrapped || type.empty()) ? std::optional(stem) : std::nullopt;

  // Any class may wrap a known language model, but a strange class of its own may have other layers.
  const auto names_class = [&](const auto& entry) { return stem.starts_with(entry.first) && is_family(entry.first); };
  const bool is_known =
      model.is_wrapped || stem.empty() || own_.contains(type) || std::ranges::any_of(entries_, names_class);
  return is_known ? std::optional(type) : std::nullopt;
}

}  // namespace gs
