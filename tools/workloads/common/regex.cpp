#include "tools/workloads/common/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr uint32_t kMaxBacktrackingSteps = 1'000'000;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message = {};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

struct Regex::Compiled {
  template <class Type>
  using Owned = std::unique_ptr<Type, void (*)(Type*)>;

  std::string expression;
  Owned<pcre2_code> code = {nullptr, pcre2_code_free};
  Owned<pcre2_match_data> data = {pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context = {pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Regex::Regex(std::string_view expression) : compiled_(std::make_shared<Compiled>()) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled_->expression = expression;
  compiled_->code.reset(
      pcre2_compile(code_units(expression), expression.size(), PCRE2_ANCHORED, &error, &offset, nullptr));
  if (!compiled_->code) bad_input("the expression \"{:.200}\" cannot be read: {}", expression, pcre2_message(error));
  pcre2_set_match_limit(compiled_->context.get(), kMaxBacktrackingSteps);
}

bool Regex::matches(std::string_view text) const {
  const auto& [expression, code, data, context] = *compiled_;
  const int result = pcre2_match(code.get(), code_units(text), text.size(), 0, 0, data.get(), context.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    bad_input("the expression \"{:.200}\" cannot be matched: {}", expression, pcre2_message(result));
  return result >= 0;
}

}  // namespace gs
