#include "cubin_gen/config/config.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

// With the limit on entries, these bound the time and memory of an expansion.
constexpr size_t kMaxConfigKeys = 128;
constexpr size_t kMaxConfigWordBytes = 64;
constexpr size_t kMaxConfigTemplates = 1000;
constexpr size_t kMaxTemplateDepth = 32;
constexpr size_t kMaxConfigBlocks = 10'000;
constexpr size_t kMaxConfigWarnings = 100;

using ConfigRows = std::vector<std::vector<Value>>;

std::string_view without_spaces(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(' ') - first + 1);
}

Value config_scalar(const Json& json, const std::string& key) {
  if (json.is_string() && json.get_ref<const std::string&>().size() > kMaxConfigWordBytes)
    bad_input("\"{}\" has a value longer than {} bytes", key, kMaxConfigWordBytes);
  return value_from_json(json, key);
}

ConfigRows parse_rows(const std::string& member, const std::vector<std::string>& keys, const Json& json) {
  const bool grouped = member.find(',') != std::string::npos;
  if (!json.is_array()) {
    if (keys.size() == 1) return {{config_scalar(json, keys.front())}};
    bad_input("\"{}\" is {}, but a grouped key takes a list of rows", member, describe_json(json));
  }
  if (json.empty()) bad_input("\"{}\" is an empty list, which would remove the whole entry", member);
  ConfigRows rows;
  for (const Json& row : json) {
    if (keys.size() == 1 && !(grouped && row.is_array())) {
      rows.push_back({config_scalar(row, keys.front())});
      continue;
    }
    if (!row.is_array() || row.size() != keys.size()) {
      bad_input("\"{}\": row {} is {:.80}, but must be a list of {} values, one for each key", member, rows.size(),
                json_text(row), keys.size());
    }
    std::vector<Value>& values = rows.emplace_back();
    for (size_t i = 0; i < keys.size(); ++i) values.push_back(config_scalar(row[i], keys[i]));
  }
  return rows;
}

// An axis that has lost all its keys is dropped, so that it no longer multiplies the entries.
void take_over_keys(std::vector<ConfigAxis>& axes, const std::vector<std::string>& keys) {
  for (ConfigAxis& axis : axes) {
    for (std::string& key : axis.keys) {
      if (std::find(keys.begin(), keys.end(), key) != keys.end()) key.clear();
    }
  }
  std::erase_if(axes, [](const ConfigAxis& axis) {
    return std::all_of(axis.keys.begin(), axis.keys.end(), [](const std::string& key) { return key.empty(); });
  });
}

class ConfigParser {
 public:
  explicit ConfigParser(const std::string& source) : source_(source) {}

  Config parse(std::string_view text) {
    if (std::ssize(text) > kMaxConfigBytes)
      bad_input("{} is longer than the limit of {} bytes for a config", source_, kMaxConfigBytes);
    std::vector<std::string> repeated_keys;
    const Json document = parse_json(text, source_, &repeated_keys);
    for (const std::string& place : repeated_keys)
      warn(fmt::format("{}: {} is set twice; the later wins", source_, place));
    const Json& blocks = read_top_level(document);
    for (const auto& [name, layer] : templates_) template_axes(name, source_);

    Size total = 0;
    for (const Json& layer : blocks) {
      ConfigBlock block{block_place(layer), {}};
      block.axes = layer_axes(layer, block.place);
      Size count = 1;
      for (const ConfigAxis& axis : block.axes) count = count * std::ssize(*axis.rows);
      total = total + count;
      if (total > kMaxConfigEntries) {
        bad_input("{}: with it the config expands to {} entries, and the limit is {}; shorten its lists", block.place,
                  total.overflowed() ? "over 2^63" : std::to_string(total.value()), kMaxConfigEntries);
      }
      config_.blocks.push_back(std::move(block));
    }
    config_.entry_count = total.value();
    return std::move(config_);
  }

 private:
  void warn(std::string message) {
    if (config_.warnings.size() < kMaxConfigWarnings) config_.warnings.push_back(std::move(message));
  }

  const Json& read_top_level(const Json& document) {
    const auto blocks = document.find("configs");
    if (blocks == document.end() || !blocks->is_array())
      bad_input("{} is not a kernel config: it must be an object with a list \"configs\"", source_);
    if (blocks->size() > kMaxConfigBlocks)
      bad_input("{}: \"configs\" has {} elements; the limit is {}", source_, blocks->size(), kMaxConfigBlocks);
    for (const auto& [key, value] : document.get_ref<const Json::object_t&>()) {
      if (key == "templates") {
        read_templates(value);
      } else if (key == "version") {
        if (value != 1) bad_input("{} has version {}; this release reads version 1", source_, describe_json(value));
      } else if (key != "configs" && key != "_comment") {
        bad_input("{}: \"{:.80}\" is unknown; a config has \"templates\" and \"configs\"", source_, key);
      }
    }
    return *blocks;
  }

  void read_templates(const Json& templates) {
    if (!templates.is_object() || templates.size() > kMaxConfigTemplates)
      bad_input("{}: \"templates\" must be an object with at most {} members", source_, kMaxConfigTemplates);
    for (const auto& [name, layer] : templates.get_ref<const Json::object_t&>()) {
      if (name != "_comment") templates_.emplace(name, &layer);
    }
  }

  std::string block_place(const Json& layer) const {
    std::string place = fmt::format("{}: configs[{}]", source_, config_.blocks.size());
    const auto label = layer.find("_comment");
    if (label == layer.end() || !label->is_string()) return place;
    return fmt::format("{} ({:.60})", place, label->get_ref<const std::string&>());
  }

  const std::vector<ConfigAxis>& template_axes(const std::string& name, const std::string& user) {
    if (const auto known = resolved_.find(name); known != resolved_.end()) return known->second;
    const auto layer = templates_.find(name);
    if (layer == templates_.end()) {
      bad_input("{}: \"_template\" is \"{:.80}\", but the templates are [{:.400}]", user, name,
                join(templates_, ", ", [](const auto& known) { return known.first; }));
    }
    if (std::find(chain_.begin(), chain_.end(), name) != chain_.end())
      bad_input("{}: \"_template\" makes a cycle: {} -> {}", user, join(chain_, " -> "), name);
    if (chain_.size() == kMaxTemplateDepth)
      bad_input("{}: \"_template\" makes a chain longer than the limit of {}", user, kMaxTemplateDepth);
    chain_.push_back(name);
    std::vector<ConfigAxis> axes = layer_axes(*layer->second, fmt::format("{}: templates.{:.80}", source_, name));
    chain_.pop_back();
    return resolved_[name] = std::move(axes);
  }

  std::vector<ConfigAxis> layer_axes(const Json& layer, const std::string& place) {
    if (!layer.is_object()) bad_input("{} is {}, but must be an object", place, describe_json(layer));
    std::vector<ConfigAxis> axes;
    if (const auto parent = layer.find("_template"); parent != layer.end()) {
      if (!parent->is_string())
        bad_input("{}: \"_template\" is {}, but must be one template's name", place, describe_json(*parent));
      axes = template_axes(parent->get<std::string>(), place);
    }
    std::vector<std::string> own_keys;
    for (const auto& [member, value] : layer.get_ref<const Json::object_t&>()) {
      if (member == "_template" || member == "_comment") continue;
      try {
        add_axis(axes, member, split_keys(member, place, own_keys), value);
      } catch (const Error& error) {
        bad_input("{}: {}", place, error.what());
      }
    }
    return axes;
  }

  static void add_axis(std::vector<ConfigAxis>& axes, const std::string& member, const std::vector<std::string>& keys,
                       const Json& value) {
    take_over_keys(axes, keys);
    axes.push_back({keys, std::make_shared<const ConfigRows>(parse_rows(member, keys, value))});
    size_t key_count = 0;
    for (const ConfigAxis& axis : axes) key_count += axis.keys.size();
    if (key_count > kMaxConfigKeys) bad_input("it sets more keys than the limit of {}", kMaxConfigKeys);
  }

  // `own_keys` are those that this layer has set so far.
  std::vector<std::string> split_keys(const std::string& member, const std::string& place,
                                      std::vector<std::string>& own_keys) {
    std::vector<std::string> keys;
    for (size_t start = 0; start <= member.size();) {
      const size_t comma = std::min(member.find(',', start), member.size());
      const std::string key(without_spaces(std::string_view(member).substr(start, comma - start)));
      start = comma + 1;
      if (key.empty() && comma == member.size() && !keys.empty()) {
        warn(fmt::format("{}: \"{}\" ends in a comma, which is ignored", place, member));
        break;
      }
      if (key.empty() || key.size() > kMaxConfigWordBytes)
        bad_input("\"{:.80}\" has a key that is empty or longer than {} bytes", member, kMaxConfigWordBytes);
      if (own_keys.size() == kMaxConfigKeys) bad_input("it sets more keys than the limit of {}", kMaxConfigKeys);
      if (std::find(own_keys.begin(), own_keys.end(), key) != own_keys.end())
        warn(fmt::format("{}: \"{}\" is set twice; the later wins", place, key));
      own_keys.push_back(key);
      keys.push_back(key);
    }
    return keys;
  }

  const std::string& source_;
  Config config_;
  std::map<std::string, const Json*> templates_;
  std::map<std::string, std::vector<ConfigAxis>> resolved_;
  std::vector<std::string> chain_;  // the templates being resolved
};

void set_row(Fields& settings, const ConfigAxis& axis, size_t row) {
  for (size_t column = 0; column < axis.keys.size(); ++column) {
    if (!axis.keys[column].empty()) settings.set(axis.keys[column], (*axis.rows)[row][column]);
  }
}

}  // namespace

Config parse_config(std::string_view text, const std::string& source) { return ConfigParser(source).parse(text); }

void for_each_combination(const ConfigBlock& block, const std::function<void(const Fields&)>& visit) {
  Fields settings;
  for (const ConfigAxis& axis : block.axes) set_row(settings, axis, 0);
  std::vector<size_t> rows(block.axes.size());
  for (bool carry = false; !carry;) {
    visit(settings);
    carry = true;
    for (size_t i = rows.size(); carry && i-- > 0;) {
      const size_t count = block.axes[i].rows->size();
      rows[i] = (rows[i] + 1) % count;
      if (count > 1) set_row(settings, block.axes[i], rows[i]);
      carry = rows[i] == 0;
    }
  }
}

}  // namespace gs
