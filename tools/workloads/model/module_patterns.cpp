#include "tools/workloads/model/module_patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "tools/workloads/text.h"

namespace gs {
namespace {

constexpr size_t kMaxPatterns = 20'000;

// Both are far beyond what real lists take.
constexpr uint32_t kMaxBacktrackingSteps = 1'000'000;
constexpr int kMaxMatchingSeconds = 10;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message = {};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

// Checkpoints hold expressions for Python's re.match, whose lookaheads RE2 lacks.
class ModulePatterns::Regex {
 public:
  explicit Regex(std::string_view text) : text_(text) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(code_units(text), text.size(), PCRE2_ANCHORED, &error, &offset, nullptr));
    if (!code_) bad_input("the expression \"{:.200}\" cannot be read: {}", text, pcre2_message(error));
    pcre2_set_match_limit(context_.get(), kMaxBacktrackingSteps);
  }

  bool matches(std::string_view module) const {
    const int result = pcre2_match(code_.get(), code_units(module), module.size(), 0, 0, data_.get(), context_.get());
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
      bad_input("the expression \"{:.200}\" cannot be matched: {}", text_, pcre2_message(result));
    return result >= 0;
  }

 private:
  template <class Type>
  using Owned = std::unique_ptr<Type, void (*)(Type*)>;

  std::string text_;
  Owned<pcre2_code> code_ = {nullptr, pcre2_code_free};
  Owned<pcre2_match_data> data_ = {pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_ = {pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

void ModulePatterns::add(std::string_view pattern, size_t tag) {
  if (patterns_.size() >= kMaxPatterns) bad_input("a list has more than the limit of {} module patterns", kMaxPatterns);
  if (pattern.starts_with("re:")) {
    patterns_.push_back({"", std::make_shared<Regex>(pattern.substr(3)), tag});
    return;
  }
  if (pattern.starts_with('.')) pattern.remove_prefix(1);
  if (pattern.ends_with('.')) pattern.remove_suffix(1);
  if (pattern.find_first_of("*?[") == std::string_view::npos) {
    names_.emplace(pattern, tag);
  } else {
    patterns_.push_back({fmt::format("*.{}.*", pattern), nullptr, tag});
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
