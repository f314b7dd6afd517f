#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/common/regex.h"

namespace gs {

// A checkpoint's list of modules, such as those left unquantised. A name or glob matches any run of a module's dotted
// parts, so "mlp.gate" is the router and not gate_proj. After "re:" comes a regular expression, matched from the start.
class ModulePatterns {
 public:
  // Throws bad input for an expression that cannot be read, or one pattern too many.
  void add(std::string_view pattern, size_t tag = 0);

  // The tag of the longest name that matches, or else of the first pattern. `spellings` all name one module.
  std::optional<size_t> match(const std::vector<std::string>& spellings) const;

  // Multimodal checkpoints name their layers within a "language_model".
  bool names_language_model() const { return names_language_model_; }

 private:
  struct Pattern {
    std::string glob;
    std::optional<Regex> regex;
    size_t tag;
  };

  std::optional<size_t> match_name(std::string_view module) const;

  std::map<std::string, size_t, std::less<>> names_;
  std::vector<Pattern> patterns_;
  bool names_language_model_ = false;
  mutable std::chrono::steady_clock::duration spent_ = {};
};

}  // namespace gs
