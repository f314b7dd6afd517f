#include "tools/workloads/model/roles.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "tools/workloads/common/regex.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/common/work_item.h"
#include "tools/workloads/family/describe.h"

namespace gs {
namespace {

// "model.layers.7.mlp.up_proj" is "mlp.up_proj" of layer 7.
struct PathInModel {
  int64_t layer = Module::kNoLayer;
  std::string within;
  std::string tower;  // empty for the language model
  bool is_draft = false;
};

std::string parent_path(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

class RoleFinder {
 public:
  RoleFinder(const std::vector<StoredModule>& stored, const RoleSources& sources) : sources_(sources) {
    for (const Module& module : sources.described) {
      for (const std::string& path : module.paths) described_.emplace(std::pair(module.layer, path), &module);
      if (module.experts > 0) described_experts_.emplace(module.layer, &module);
    }
    for (const auto& [name, rule] : sources.conventions["modules"].get_ref<const Json::object_t&>())
      rules_.push_back({Regex(fmt::format(R"((?is)(.*\.)?({})$)", rule.value("match", name))), name, &rule});
    const Regex decoder_layer(R"((.*\.)?decoder\.(.*\.)?\d+\.)");
    for (const StoredModule& module : stored) {
      has_decoder_ |= decoder_layer.matches(module.path);
      if (!module.is_experts) continue;
      blocks_with_experts_.insert(module.path);
      blocks_with_experts_.insert(parent_path(module.path));
    }
    Scope scope = sources.scope;
    if (scope.look_up("draft_layers").truth()) first_draft_layer_ = scope.look_up("layers").size();
  }

  void add(const StoredModule& stored) {
    const PathInModel place = place_of(stored.path);
    if (place.is_draft) {
      has_drafts_ = true;
      return;
    }
    std::optional<Ordered> found = place.tower.empty() ? from_family(stored, place) : std::nullopt;
    if (!found) found = from_conventions(stored, place);
    if (!found) return;
    Module& module = found->second;
    // A router's "bias" may be a correction of its scores, which only its family can tell.
    const bool is_described_router = module.name == "router" && found->first < sources_.described.size();
    if (!is_described_router) module.bias = stored.matrix.bias;
    module.precision = stored.matrix.precision;
    modules_.push_back(std::move(*found));
  }

  std::vector<Module> finish(std::vector<std::string>& notes) {
    add_tied_head();
    std::ranges::stable_sort(modules_, {}, [](const Ordered& one) {
      return std::tuple(one.second.in_tower, one.second.is_head(), one.first);
    });
    const auto note = [&](const std::vector<std::string>& names, std::string_view text) {
      if (!names.empty()) notes.push_back(fmt::format("{}: {}", text, some_names(names)));
    };
    note(unknown_, "the roles of these matrices are unknown, so each is one product on every rank");
    note(unsplit_, "these layers of a tower cannot be split, so every rank has them whole");
    note(unrouted_,
         R"(skipped these experts, as no "num_experts_per_tok" in a config.json says how many a token takes)");
    note(stacks_, "skipped these tensors of three dimensions, which are neither experts nor convolutions");
    if (has_drafts_) notes.emplace_back("the draft layers for speculative decoding are left out");
    std::vector<Module> modules;
    for (Ordered& one : modules_) modules.push_back(std::move(one.second));
    return modules;
  }

 private:
  using Ordered = std::pair<size_t, Module>;  // by the place of its description

  struct Rule {
    Regex path;
    std::string name;
    const Json* description;
  };

  PathInModel place_of(const std::string& path) const {
    PathInModel place = {.within = path, .tower = ""};
    const std::vector<std::string_view> parts = split_at(path, '.');
    for (size_t i = 0; i < parts.size() && place.layer == Module::kNoLayer; ++i) {
      const bool is_tower = tower_name_.matches(parts[i]) || (has_decoder_ && parts[i] == "encoder");
      if (is_tower && place.tower.empty()) place.tower = parts[i];
      place.is_draft |= draft_name_.matches(parts[i]);
      const Value number = value_from_text(parts[i]);
      if (!std::holds_alternative<int64_t>(number) || i + 1 == parts.size()) continue;
      place.layer = std::get<int64_t>(number);
      place.within = std::string(parts[i + 1].begin(), parts.back().end());
    }
    place.is_draft |= place.tower.empty() && first_draft_layer_ && place.layer >= *first_draft_layer_;
    return place;
  }

  std::optional<Ordered> from_family(const StoredModule& stored, const PathInModel& place) const {
    const MatrixSize& size = stored.matrix.size;
    const Module* module = nullptr;
    if (stored.is_experts && described_experts_.contains(place.layer)) {
      module = described_experts_.at(place.layer);
      if (module->experts != size.batch || module->gated != stored.gated) return std::nullopt;
      if (module->whole.n * module->whole.k != size.n * size.k) return std::nullopt;
    } else {
      std::string path = place.within;
      while (place.layer == Module::kNoLayer && !described_.contains({place.layer, path}) &&
             path.find('.') != std::string::npos)
        path.erase(0, path.find('.') + 1);
      if (!described_.contains({place.layer, path})) return std::nullopt;
      module = described_.at({place.layer, path});
      const MatrixSize& whole = module->whole;
      if (module->experts > 0 || whole.n * whole.batch != size.n * size.batch || whole.k != size.k) return std::nullopt;
    }
    return Ordered(module - sources_.described.data(), *module);
  }

  Scope scope_for(const StoredModule& stored, const PathInModel& place) const {
    Scope scope = sources_.scope;
    if (!place.tower.empty()) {
      const auto own =
          sources_.config.find(place.tower.find("audio") == std::string::npos ? "vision_config" : "audio_config");
      if (place.tower != "encoder")
        scope = Scope(own == sources_.config.end() ? std::vector<const Json*>() : std::vector{&*own})
                    .within(sources_.conventions);
    } else if (place.layer != Module::kNoLayer) {
      scope = scope.with("layer", place.layer);
    }
    const MatrixSize& size = stored.matrix.size;
    return scope.with("n", size.n)
        .with("k", size.k)
        .with("stacked", size.batch)
        .with("is_experts", stored.is_experts)
        .with("is_gated", stored.gated)
        .with("beside_experts", blocks_with_experts_.contains(parent_path(stored.path)));
  }

  // A condition that needs what the config lacks does not hold.
  static bool applies(const Json& rule, Scope scope) {
    try {
      return !rule.contains("when") || scope.member(rule, "when").truth();
    } catch (const Error&) {
      return false;
    }
  }

  std::optional<Ordered> from_conventions(const StoredModule& stored, const PathInModel& place) {
    const Scope outer = scope_for(stored, place);
    const auto rule = std::ranges::find_if(rules_, [&](const Rule& one) {
      return one.path.matches(stored.path) && applies(*one.description, outer.within(*one.description));
    });
    if (rule == rules_.end()) bad_input("no rule of \"conventions\" applies to \"{:.200}\"", stored.path);
    const Json& description = *rule->description;
    Scope scope = outer.within(description);
    const std::string prefix = place.tower.empty() ? "" : place.tower + "/";
    if (rule->name == "embedding" && place.tower.empty() && stored.matrix.size.n > embedding_.n)
      embedding_ = stored.matrix.size;
    if (rule->name == "stack") stacks_.push_back(prefix + place.within);
    if (!description.contains("n")) return std::nullopt;
    if (stored.is_experts && scope.member(description, "top_k").is_null()) {
      unrouted_.push_back(prefix + place.within);
      return std::nullopt;
    }

    Module module = describe_module(description, scope, 1);
    const bool is_shared = stored.path.find("share") != std::string::npos && lists_word("gate_up down", module.name);
    const std::string name_prefix = prefix + (is_shared ? "shared_" : "");
    try {
      module.shard = describe_module(description, scope, sources_.ranks).shard;
    } catch (const Error&) {
      if (place.tower.empty()) throw;
      unsplit_.push_back(name_prefix + module.name);
    }
    if (module.name.empty()) {
      module.name = place.layer == Module::kNoLayer && !prefix.empty()
                        ? stored.path.substr(stored.path.find(place.tower))
                        : place.within;
      if (module.name.starts_with(place.tower + ".")) module.name.erase(0, prefix.size());
      unknown_.push_back(name_prefix + module.name);
    }
    module.name.insert(0, name_prefix);
    if (!module.alone.empty()) module.alone.insert(0, name_prefix);
    module.paths = {stored.path};
    module.block = parent_path(stored.path);
    module.in_tower = !place.tower.empty();
    module.residual &= !is_shared;
    return Ordered(sources_.described.size() + (rule - rules_.begin()), std::move(module));
  }

  // A head that shares the embedding's weights is not stored.
  void add_tied_head() {
    const auto is_head = [](const Ordered& one) { return one.second.is_head(); };
    if (embedding_.n == 0 || std::ranges::any_of(modules_, is_head) ||
        !Scope(sources_.scope).look_up("has_head").truth())
      return;
    Module head;
    head.name = "lm_head";
    head.whole = head.shard = embedding_;
    if (const auto described = std::ranges::find_if(sources_.described, &Module::is_head);
        described != sources_.described.end())
      head.bias = described->bias;
    modules_.emplace_back(0, std::move(head));
  }

  const RoleSources& sources_;
  const Regex tower_name_{
      "(?i)(.*_)?(vision|visual|vit|vpm|image|img|video|audio|speech|sound|mm|multi_modal|projector|merger|mlp1)(_.*)?"
      "$"};
  const Regex draft_name_{"mtp|nextn"};
  std::map<std::pair<int64_t, std::string>, const Module*> described_;
  std::map<int64_t, const Module*> described_experts_;
  std::vector<Rule> rules_;
  std::set<std::string> blocks_with_experts_;
  bool has_decoder_ = false;
  std::optional<int64_t> first_draft_layer_;

  std::vector<Ordered> modules_;
  MatrixSize embedding_;
  bool has_drafts_ = false;
  std::vector<std::string> unknown_;
  std::vector<std::string> unsplit_;
  std::vector<std::string> unrouted_;
  std::vector<std::string> stacks_;
};

}  // namespace

std::vector<Module> modules_with_roles(const std::vector<StoredModule>& stored, const RoleSources& sources,
                                       std::vector<std::string>& notes) {
  RoleFinder finder(stored, sources);
  for (const StoredModule& module : stored) finder.add(module);
  return finder.finish(notes);
}

}  // namespace gs
