#include "tools/workloads/family/describe.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

constexpr int64_t kMaxModelLayers = 1024;
constexpr size_t kMaxSpellings = 64;

// Where the walk through a description stands.
struct ModulePlace {
  int64_t layer = Module::kNoLayer;
  std::vector<std::string> paths = {""};
  std::string block = {};
  std::string name_prefix = {};

  ModulePlace child(const std::string& key, const Json& description) const {
    ModulePlace inner = {layer, {}, block + "/" + key, name_prefix + description.value("name_prefix", "")};
    const std::string spellings = description.value("path", key);
    for (const std::string& outer : paths) {
      for (const std::string_view own : split_at(spellings, '|'))
        inner.paths.push_back(fmt::format("{}{}{}", outer, outer.empty() || own.empty() ? "" : ".", own));
    }
    if (inner.paths.size() > kMaxSpellings) bad_input("\"{}\" has more than the limit of {} paths", key, kMaxSpellings);
    return inner;
  }
};

MatrixSize matrix_size(const Json& description, Scope scope) {
  const Term batch = scope.member(description, "batch");
  return {scope.member(description, "n").size(), scope.member(description, "k").size(),
          batch.is_null() ? 1 : batch.size()};
}

void describe_children(const Json& children, const Scope& outer, const ModulePlace& parent, int64_t ranks,
                       std::vector<Module>& modules) {
  for (const auto& [key, description] : children.get_ref<const Json::object_t&>()) {
    Scope scope = outer.within(description);
    if (description.contains("when") && !scope.member(description, "when").truth()) continue;
    const ModulePlace place = parent.child(key, description);
    if (description.contains("modules")) {
      describe_children(description["modules"], scope, place, ranks, modules);
      continue;
    }
    if (!description.contains("n") || !description.contains("k"))
      bad_input(R"(the description of "{:.80}" needs "n" and "k", or "modules")", key);
    Module module = describe_module(description, scope, ranks);
    module.paths = place.paths;
    module.layer = place.layer;
    module.block = parent.block;
    module.name = place.name_prefix + (module.name.empty() ? key : module.name);
    if (!module.alone.empty()) module.alone.insert(0, place.name_prefix);
    modules.push_back(std::move(module));
  }
}

}  // namespace

Module describe_module(const Json& description, const Scope& outer, int64_t ranks) {
  Scope scope = outer;
  const auto flag = [&](const char* key, bool otherwise) {
    return description.contains(key) ? scope.member(description, key).flag() : otherwise;
  };
  Module module;
  module.name = description.value("name", "");
  module.alone = description.value("alone", "");
  module.whole = matrix_size(description, scope);
  module.shard = ranks == 1 ? module.whole : matrix_size(description, scope.split_over(ranks));
  if (description.contains("extra_rows"))
    module.extra_rows = scope.split_over(ranks).member(description, "extra_rows").size(0);
  module.bias = flag("bias", false);
  module.residual = flag("residual", false);
  module.quantized = flag("quantized", true);
  module.dequantized = flag("dequantized", false);
  module.also_apart = flag("also_apart", false);
  module.gated = flag("gated", true);
  if (description.contains("experts")) {
    module.experts = scope.member(description, "experts").size();
    module.top_k = scope.member(description, "top_k").size();
  }
  if (!description.contains("fields")) return module;
  for (const auto& [field, expression] : description["fields"].get_ref<const Json::object_t&>()) {
    const Term term = scope.evaluate(expression);
    if (field == "nonlinearity") module.activation_key = term.origin;
    if (const auto value = term.scalar(); value && *value != Value("Infinity")) module.epilogue.set(field, *value);
  }
  return module;
}

std::vector<Module> describe_model(const Json& family, const Scope& outer, int64_t ranks) {
  Scope scope = outer.within(family);
  const Term layers = scope.look_up("layers");
  const int64_t count = layers.size();
  if (count > kMaxModelLayers) bad_input("\"{}\" is {}; the limit is {}", layers.origin, count, kMaxModelLayers);
  std::vector<Module> modules;
  for (int64_t layer = 0; layer < count && family.contains("modules"); ++layer) {
    const ModulePlace place = {.layer = layer, .block = std::to_string(layer)};
    describe_children(family["modules"], scope.with("layer", layer), place, ranks, modules);
  }
  if (family.contains("head")) describe_children(family["head"], scope, {}, ranks, modules);
  return modules;
}

}  // namespace gs
