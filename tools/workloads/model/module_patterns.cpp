#include "tools/workloads/model/module_patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <regex>

#include "runtime/base/error.h"
#include "tools/workloads/text.h"

namespace gs {
namespace {

constexpr size_t kMaxPatternLength = 1000;
constexpr size_t kMaxPatterns = 4000;

// In units of one glob comparison: a few seconds, and ten times what the longest real lists take.
constexpr int64_t kMaxMatchingEffort = 20'000'000;

// The breadth-first matcher takes polynomial time whatever the expression, lookaheads aside.
#ifdef __GLIBCXX__
constexpr auto kExpressionSyntax = std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
#else
constexpr auto kExpressionSyntax = std::regex::ECMAScript | std::regex::nosubs;
#endif

// Checkpoints hold Python's expressions. std::regex would take \A or \Z for a letter, and overflows on a long \123.
void check_escapes(std::string_view expression) {
  constexpr std::string_view kSharedEscapes = "bBdDsSwW";
  for (size_t i = expression.find('\\'); i < expression.size() - 1; i = expression.find('\\', i + 2)) {
    const char escaped = expression[i + 1];
    if (std::isalnum(static_cast<unsigned char>(escaped)) && kSharedEscapes.find(escaped) == std::string_view::npos)
      bad_input(R"(the expression "{:.200}" has the escape \{}, which is not supported)", expression, escaped);
  }
}

// Counted repeats are expanded, and each lookahead is a search of its own, so both multiply the cost of a match.
void check_expression_cost(std::string_view expression) {
  constexpr int kMaxCostlyParts = 2;
  int costly = 0;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view rest = expression.substr(i);
    if (rest.starts_with("(?=") || rest.starts_with("(?!")) ++costly;
    if (!rest.starts_with('{')) continue;
    const std::string_view counts = rest.substr(1, rest.find('}') - 1);
    const bool few = counts.size() == 1 || (counts.size() <= 3 && counts.find(',') == 1);
    costly += few ? 1 : kMaxCostlyParts + 1;
  }
  if (costly > kMaxCostlyParts) {
    bad_input("the expression \"{:.200}\" is too involved: the limit is {} lookaheads or repeat counts, each below 10",
              expression, kMaxCostlyParts);
  }
}

}  // namespace

struct ModulePatterns::Pattern {
  std::string glob;
  std::optional<std::regex> expression;
  size_t tag;
  int64_t effort;

  bool matches(const std::string& module) const {
    if (expression) return std::regex_search(module, *expression, std::regex_constants::match_continuous);
    return fnmatch(glob.c_str(), ("." + module + ".").c_str(), 0) == 0;
  }
};

ModulePatterns::ModulePatterns() = default;
ModulePatterns::~ModulePatterns() = default;

void ModulePatterns::add(std::string_view pattern, size_t tag) {
  if (pattern.size() > kMaxPatternLength)
    bad_input("the module pattern \"{:.80}...\" is longer than the limit of {} bytes", pattern, kMaxPatternLength);
  if (patterns_.size() >= kMaxPatterns) bad_input("a list has more than the limit of {} module patterns", kMaxPatterns);
  if (pattern.starts_with("re:")) {
    pattern.remove_prefix(3);
    check_escapes(pattern);
    check_expression_cost(pattern);
    try {
      patterns_.push_back(
          {"", std::regex(pattern.begin(), pattern.end(), kExpressionSyntax), tag, 8 * std::ssize(pattern)});
    } catch (const std::regex_error& error) {
      bad_input("the expression \"{:.200}\" cannot be read: {}", pattern, error.what());
    }
    return;
  }
  if (pattern.starts_with('.')) pattern.remove_prefix(1);
  if (pattern.ends_with('.')) pattern.remove_suffix(1);
  if (pattern.find_first_of("*?[") == std::string_view::npos) {
    names_.emplace(pattern, tag);
  } else {
    patterns_.push_back({fmt::format("*.{}.*", pattern), std::nullopt, tag, 1 + std::ssize(pattern) / 64});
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
  for (const std::string& module : spellings) {
    if (const auto tag = match_name(module)) return tag;
  }
  for (const Pattern& pattern : patterns_) {
    effort_ += pattern.effort * std::ssize(spellings);
    if (effort_ > kMaxMatchingEffort)
      bad_input("matching {} module patterns against every layer is past the limit on effort", patterns_.size());
    const auto matches = [&](const std::string& module) { return pattern.matches(module); };
    if (std::any_of(spellings.begin(), spellings.end(), matches)) return pattern.tag;
  }
  return std::nullopt;
}

}  // namespace gs
