#include "cubin_gen/config/entry.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "cubin_gen/config/foreign_keys.h"
#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"
#include "runtime/registry/architecture.h"
#include "runtime/registry/knobs.h"

namespace gs {
namespace {

constexpr std::string_view kDefaultFamily = "gemm";

size_t edit_distance_ignoring_case(std::string_view a, std::string_view b) {
  const auto fold = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substituted = diagonal + (fold(letter) == fold(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string hint_for_unknown_key(const KernelFamily& family, std::string_view key) {
  std::vector<std::string_view> known = {"kernel", "arch"};
  for (const Knob& knob : family.knobs) known.push_back(knob.key);
  const auto distance = [&](std::string_view other) { return edit_distance_ignoring_case(key, other); };
  const std::string_view nearest = *std::min_element(
      known.begin(), known.end(), [&](std::string_view a, std::string_view b) { return distance(a) < distance(b); });
  if (distance(nearest) <= 2) return fmt::format("did you mean {}?", nearest);
  return fmt::format("its keys are {}", join(known, ", "));
}

std::vector<KnobFault> unknown_key_faults(const KernelFamily& family, const Fields& knobs) {
  std::vector<KnobFault> faults;
  std::vector<std::string_view> unknown;
  for (const auto& [key, value] : knobs) {
    if (find_knob(family, key) != nullptr) continue;
    if (auto reason = foreign_key_reason(key, knobs)) {
      faults.push_back({key, std::move(*reason)});
    } else {
      unknown.push_back(key);
    }
  }
  if (unknown.empty()) return faults;
  const std::string hint =
      unknown.size() == 1 ? hint_for_unknown_key(family, unknown.front()) : "`gemmsmith list --knobs` has the keys";
  faults.push_back({join(unknown, ", "), fmt::format("unknown to the kernel \"{}\" ({})", family.name, hint)});
  return faults;
}

// Its good knobs alone would not tell two refused entries apart.
std::string refused_entry_name(const std::string& stem, const Fields& settings) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : settings) parts.push_back(key + "=" + quoted_value(value));
  std::sort(parts.begin(), parts.end());
  return fmt::format("{}_{:.8}", stem, content_hash(join(parts, " ")));
}

std::string take_setting(Fields& settings, std::string_view key, std::string_view otherwise) {
  const Value* value = settings.find(key);
  std::string text = value != nullptr ? to_text(*value) : std::string(otherwise);
  settings.erase(key);
  return text;
}

}  // namespace

ConfigEntry resolve_entry(const Fields& settings, const std::string& place) {
  ConfigEntry entry;
  entry.place = place;
  entry.knobs = settings;
  entry.family = take_setting(entry.knobs, "kernel", kDefaultFamily);
  const KernelFamily* family = find_family(entry.family);
  entry.arch = take_setting(entry.knobs, "arch", family != nullptr ? family->architectures.front() : "");
  if (family == nullptr) {
    const std::string known = join(kernel_families(), ", ", [](const KernelFamily& each) { return each.name; });
    entry.faults.push_back({"kernel", fmt::format("is \"{}\", but must be one of {}", entry.family, known)});
    entry.name = refused_entry_name("unknown", settings);
    return entry;
  }

  const auto& targets = family->architectures;
  const bool is_target = std::find(targets.begin(), targets.end(), entry.arch) != targets.end();
  entry.faults = unknown_key_faults(*family, entry.knobs);
  if (!is_target) {
    entry.faults.push_back({"arch", fmt::format("is \"{}\", but the kernel \"{}\" can be built only for {}", entry.arch,
                                                family->name, join(targets, ", "))});
  }
  CheckedKnobs checked =
      check_knobs(*family, *find_architecture(is_target ? entry.arch : targets.front()), entry.knobs);
  entry.faults.insert(entry.faults.end(), checked.faults.begin(), checked.faults.end());
  entry.footprint = checked.footprint;
  entry.name = name_from_knobs(*family, checked.knobs);
  if (entry.faults.empty()) {
    entry.knobs = std::move(checked.knobs);
  } else {
    entry.name = refused_entry_name(entry.name, settings);
  }
  return entry;
}

void for_each_entry(const Config& config, const std::function<void(ConfigEntry)>& visit) {
  for (const ConfigBlock& block : config.blocks)
    for_each_combination(block, [&](const Fields& settings) { visit(resolve_entry(settings, block.place)); });
}

}  // namespace gs
