#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tactic/tactic.h"

namespace gs {

// Whether `text` is one of the patterns, or matches one as a shell glob.
bool matches_any(const std::vector<std::string>& patterns, std::string_view text);

// The tactics that the user asked for, by --backend and --tactic.
struct TacticFilter {
  std::optional<Backend> backend = {};
  std::vector<std::string> patterns = {};

  bool allows(Backend other) const { return !backend || *backend == other; }
  bool allows(const Tactic& tactic) const {
    return allows(tactic.backend()) && (patterns.empty() || matches_any(patterns, tactic.name()));
  }
};

}  // namespace gs
