#include "runtime/registry/knobs.h"

#include <algorithm>
#include <cctype>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/registry/architecture.h"

namespace gs {
namespace {

constexpr int kMaxThreadsPerBlock = 1024;

char upper_letter(char letter) { return static_cast<char>(std::toupper(static_cast<unsigned char>(letter))); }

std::string pascal_case(std::string_view words) {
  std::string joined;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != '_') joined += i == 0 || words[i - 1] == '_' ? upper_letter(words[i]) : words[i];
  }
  return joined;
}

bool is_flag_knob(const Knob& knob) { return knob.choices.empty() && knob.min == 0 && knob.max == 0; }

bool knob_allows(const Knob& knob, const Value& value) {
  if (is_flag_knob(knob)) return std::holds_alternative<bool>(value);
  if (!knob.choices.empty()) return std::find(knob.choices.begin(), knob.choices.end(), value) != knob.choices.end();
  const auto* number = std::get_if<int64_t>(&value);
  return number != nullptr && *number >= knob.min && *number <= knob.max && *number % knob.step == 0;
}

std::string name_part(const Knob& knob, const Value& value) {
  const bool named_at_default = knob.always_named || !knob.default_value;
  if (!named_at_default && value == *knob.default_value) return {};
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  const auto* flag = std::get_if<bool>(&value);
  if (flag == nullptr) return std::string(knob.label) + to_text(value);
  if (*flag) return std::string(knob.label);
  return named_at_default ? "" : "no" + pascal_case(knob.label);
}

std::optional<KnobFault> check_footprint(const KernelFamily& family, const Architecture& architecture,
                                         const CheckedKnobs& checked) {
  if (checked.footprint.threads <= kMaxThreadsPerBlock)
    return check_shared_memory(family, architecture, checked.knobs, checked.footprint.shared_bytes);
  return KnobFault{"threads", fmt::format("{} needs {} threads a block; the limit is {}", checked.knobs.describe(),
                                          checked.footprint.threads, kMaxThreadsPerBlock)};
}

}  // namespace

const KernelFamily* find_family(std::string_view name) {
  for (const KernelFamily& family : kernel_families()) {
    if (family.name == name) return &family;
  }
  return nullptr;
}

const Knob* find_knob(const KernelFamily& family, std::string_view key) {
  for (const Knob& knob : family.knobs) {
    if (knob.key == key) return &knob;
  }
  return nullptr;
}

std::string name_from_knobs(const KernelFamily& family, const Fields& knobs) {
  std::string name(family.name);
  for (const Knob& knob : family.knobs) {
    const Value* value = knobs.find(knob.key);
    if (value == nullptr) continue;
    if (const std::string part = name_part(knob, *value); !part.empty()) name.append("_").append(part);
  }
  return name;
}

std::string quoted_value(const Value& value) {
  return std::holds_alternative<std::string>(value) ? fmt::format("\"{}\"", to_text(value)) : to_text(value);
}

std::string describe_allowed_values(const Knob& knob) {
  if (is_flag_knob(knob)) return "true or false";
  if (!knob.choices.empty()) return (knob.choices.size() > 1 ? "one of " : "") + join(knob.choices, ", ", quoted_value);
  if (knob.step == 1) return fmt::format("a whole number from {} to {}", knob.min, knob.max);
  return fmt::format("a multiple of {} from {} to {}", knob.step, knob.min, knob.max);
}

std::string describe_faults(const std::vector<KnobFault>& faults) {
  return join(faults, "; ", [](const KnobFault& fault) { return fault.key + ": " + fault.reason; });
}

CheckedKnobs check_knobs(const KernelFamily& family, const Architecture& architecture, const Fields& settings) {
  CheckedKnobs checked;
  for (const Knob& knob : family.knobs) {
    const Value* value = settings.find(knob.key);
    if (value == nullptr && knob.default_value) {
      checked.knobs.set(knob.key, *knob.default_value);
    } else if (value != nullptr && knob_allows(knob, *value)) {
      checked.knobs.set(knob.key, *value);
    } else {
      checked.faults.push_back({std::string(knob.key), fmt::format("is {}, but must be {}",
                                                                   value != nullptr ? quoted_value(*value) : "missing",
                                                                   describe_allowed_values(knob))});
    }
  }
  if (!checked.faults.empty()) return checked;

  std::optional<KnobFault> fault;
  if (family.validate != nullptr) fault = family.validate(checked.knobs, architecture);
  if (!fault) {
    checked.footprint = family.footprint(checked.knobs, architecture);
    fault = check_footprint(family, architecture, checked);
  }
  if (fault) checked.faults.push_back(std::move(*fault));
  return checked;
}

std::optional<KnobFault> check_shared_memory(const KernelFamily& family, const Architecture& architecture,
                                             const Fields& knobs, int64_t shared_bytes) {
  if (shared_bytes <= architecture.shared_bytes_per_block) return std::nullopt;
  std::vector<std::string> keys;
  std::vector<std::string> values;
  for (const Knob& knob : family.knobs) {
    const auto* size = std::get_if<int64_t>(knobs.find(knob.key));
    if (size == nullptr || *size <= 1) continue;
    keys.emplace_back(knob.key);
    values.push_back(std::to_string(*size));
  }
  return KnobFault{
      join(keys, ","),
      fmt::format("[{}] needs {} bytes of shared memory, but a block on {} has {}; lower one", join(values, ", "),
                  shared_bytes, architecture.name, architecture.shared_bytes_per_block)};
}

Fields knobs_of_stage(const KernelFamily& family, const Fields& knobs, KnobStage stage) {
  Fields selected;
  for (const Knob& knob : family.knobs) {
    if (const Value* value = knobs.find(knob.key); value != nullptr && knob.stage == stage)
      selected.set(knob.key, *value);
  }
  return selected;
}

std::string macro_definition(std::string_view key, const Value& value) {
  std::string definition = "GS_";
  for (const char letter : key) {
    if (letter >= 'A' && letter <= 'Z') definition += '_';
    definition += upper_letter(letter);
  }
  if (const auto* flag = std::get_if<bool>(&value)) return definition + (*flag ? "=1" : "=0");
  if (const auto* text = std::get_if<std::string>(&value)) return definition + "=k" + pascal_case(*text);
  return definition + "=" + to_text(value);
}

CheckedVariant check_variant(const Kernel& kernel, const KernelVariant& variant) {
  const KernelFamily* family = find_family(kernel.family);
  const Architecture* architecture = find_architecture(kernel.arch);
  Fields settings = kernel.knobs;
  for (const auto& [key, value] : variant.launch_knobs) settings.set(key, value);
  const auto refuse = [&](const std::string& key, const std::string& reason) {
    return CheckedVariant{{settings, {{key, reason}}, {}}, family};
  };
  if (family == nullptr) return refuse("kernel", fmt::format("there is no family \"{}\"", kernel.family));
  if (architecture == nullptr) return refuse("arch", fmt::format("there is no architecture \"{}\"", kernel.arch));
  if (kernel.argument_version != family->argument_version) {
    return refuse("kernel", fmt::format("it takes version {} of the arguments, and this release passes version {}",
                                        kernel.argument_version, family->argument_version));
  }
  for (const auto& [key, value] : settings) {
    const Knob* knob = find_knob(*family, key);
    if (knob == nullptr) return refuse(key, "is no longer a knob");
    if (knob->stage == KnobStage::kCompile && variant.launch_knobs.has(key)) return refuse(key, "is no launch knob");
  }
  return {check_knobs(*family, *architecture, settings), family};
}

}  // namespace gs
