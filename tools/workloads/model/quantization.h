#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/workloads/model/module_patterns.h"
#include "tools/workloads/model/settings.h"

namespace gs {

// How one module's product is computed. Formats that no kernel computes keep a name of their own, such as "int8".
struct ModulePrecision {
  std::string weights = {};      // empty: the model's own 16-bit type
  std::string activations = {};  // empty: the default for these weights
  int64_t group_size = 0;        // INT4; -1 for whole rows
  bool zero_points = false;

  // How many elements along K share a scale, and so cannot be split between ranks.
  int64_t block_k() const;

  bool operator==(const ModulePrecision&) const = default;
};

enum class ModuleRole { kLinear, kExpert, kLmHead };

// Which modules of a checkpoint are quantised, and how.
class Quantization {
 public:
  // From "quantization_config" or a side file's counterpart. Throws bad input for an unknown method.
  Quantization(const Settings& settings, bool tied_lm_head);

  // `spellings` all name one module, as checkpoints differ in their prefixes.
  ModulePrecision of(const std::vector<std::string>& spellings, ModuleRole role) const;

  const std::vector<std::string>& notes() const { return notes_; }

 private:
  void read_fp8(const Settings& settings);
  void read_gptq(const Settings& settings);
  void read_awq(const Settings& settings);
  void read_modelopt(const Settings& settings);
  void read_compressed_tensors(const Settings& settings, bool tied_lm_head);
  void target(std::string_view pattern, const ModulePrecision& precision);

  ModulePrecision usual_;  // of a module that no list names
  bool experts_only_ = false;
  bool lm_head_too_ = false;
  bool targets_reach_lm_head_ = true;
  std::optional<ModulePatterns> candidates_;  // if any, no other module of a layer is quantised
  ModulePatterns excluded_;
  ModulePatterns targets_;  // tagged with a position in `targeted_`
  std::vector<ModulePrecision> targeted_;
  std::vector<std::string> notes_;
};

}  // namespace gs
