#include "tools/workloads/model/module_patterns.h"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

// Both are far beyond what real lists take.
constexpr size_t kMaxPatterns = 20'000;
constexpr int kMaxMatchingSeconds = 10;

}  // namespace

void ModulePatterns::add(std::string_view pattern, size_t tag) {
  if (patterns_.size() >= kMaxPatterns) bad_input("a list has more than the limit of {} module patterns", kMaxPatterns);
  names_language_model_ |= pattern.find("language_model") != std::string_view::npos;
  if (pattern.starts_with("re:")) {
    patterns_.push_back({"", Regex(pattern.substr(3)), tag});
    return;
  }
  if (pattern.starts_with('.')) pattern.remove_prefix(1);
  if (pattern.ends_with('.')) pattern.remove_suffix(1);
  if (pattern.find_first_of("*?[") == std::string_view::npos) {
    names_.emplace(pattern, tag);
  } else {
    patterns_.push_back({fmt::format("*.{}.*", pattern), std::nullopt, tag});
  }
}

std::optional<size_t> ModulePatterns::match_name(std::string_view module) const {
  if (names_.empty()) return std::nullopt;
  const std::vector<std::string_view> parts = split_at(module, '.');
  for (size_t count = parts.size(); count > 0; --count) {
    for (size_t first = 0; first + count <= parts.size(); ++first) {
      const auto found = names_.find(std::string_view(parts[first].begin(), parts[first + count - 1].end()));
      if (found != names_.end()) return found->second;
    }
  }
  return std::nullopt;
}

std::optional<size_t> ModulePatterns::match(const std::vector<std::string>& spellings) const {
  std::vector<std::string> dotted;
  for (const std::string& module : spellings) {
    if (const auto tag = match_name(module)) return tag;
    dotted.push_back("." + module + ".");
  }
  for (const Pattern& pattern : patterns_) {
    const auto start = std::chrono::steady_clock::now();
    const bool matches = std::ranges::any_of(pattern.regex ? spellings : dotted, [&](const std::string& module) {
      return pattern.regex ? pattern.regex->matches(module) : fnmatch(pattern.glob.c_str(), module.c_str(), 0) == 0;
    });
    spent_ += std::chrono::steady_clock::now() - start;
    if (spent_ > std::chrono::seconds(kMaxMatchingSeconds))
      bad_input("matching {} module patterns takes more than the limit of {} s", patterns_.size(), kMaxMatchingSeconds);
    if (matches) return pattern.tag;
  }
  return std::nullopt;
}

}  // namespace gs
