#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/workloads/common/module.h"
#include "tools/workloads/model/module_patterns.h"
#include "tools/workloads/model/settings.h"

namespace gs {

// What else in a model's config bears on its formats.
struct QuantizationContext {
  Settings own;  // its "quantization_config", even where a side file goes first
  std::string expert_dtype;
  bool tied_lm_head;
};

enum class ModuleRole { kLinear, kExpert, kLmHead };

// Which modules of a checkpoint are quantised, and how.
class Quantization {
 public:
  // From "quantization_config" or a side file's counterpart. An unknown method gives its name as the format.
  Quantization(const Settings& settings, const QuantizationContext& context);

  // `spellings` all name one module, as checkpoints differ in their prefixes.
  ModulePrecision of(const std::vector<std::string>& spellings, ModuleRole role) const;

  bool names_language_model() const { return excluded_.names_language_model() || targets_.names_language_model(); }

 private:
  void read_gptq(const Settings& settings);
  void read_awq(const Settings& settings);
  void read_modelopt(const Settings& settings);
  void read_compressed_tensors(const Settings& settings, bool tied_lm_head);
  void target(std::string_view pattern, const ModulePrecision& precision);

  ModulePrecision usual_;  // of a module that no list names
  std::optional<ModulePrecision> usual_for_experts_;
  ModulePrecision underlying_;  // of what ModelOpt passed over, in a model that was quantised before
  bool lm_head_too_ = false;
  bool targets_reach_lm_head_ = true;
  std::optional<ModulePatterns> candidates_;  // if any, no other module of a layer is quantised
  ModulePatterns excluded_;
  ModulePatterns targets_;  // tagged with a position in `targeted_`
  std::vector<ModulePrecision> targeted_;
};

}  // namespace gs
