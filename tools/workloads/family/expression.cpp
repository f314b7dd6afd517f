#include "tools/workloads/family/expression.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

// It also bounds the depth of the tree.
constexpr size_t kMaxExpressionLength = 400;

// From the loosest to the tightest.
constexpr auto kOperatorLevels =
    std::to_array<std::string_view>({"??", "or", "and", "not", "== != < <= > >= in", "+ -", "* / // %"});

bool is_name_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view text) : text_(text) { advance(); }

  Expression whole() {
    Expression expression = conditional();
    if (!token_.empty()) refuse("an operator");
    return expression;
  }

 private:
  using Kind = Expression::Kind;

  size_t token_length() const {
    const std::string_view rest = text_.substr(start_);
    if (rest.empty()) return 0;
    if (rest.front() == '\'') return std::min(rest.find('\'', 1), rest.size() - 1) + 1;
    if (!is_name_letter(rest.front())) return lists_word("?? == != <= >= //", rest.substr(0, 2)) ? 2 : 1;
    const auto continues = [&](char letter) { return is_name_letter(letter) || (letter == '.' && is_digit(rest[0])); };
    return std::find_if_not(rest.begin(), rest.end(), continues) - rest.begin();
  }

  std::string_view advance() {
    const std::string_view taken = token_;
    start_ = std::min(text_.find_first_not_of(' ', start_ + taken.size()), text_.size());
    token_ = text_.substr(start_, token_length());
    return taken;
  }

  bool accept(std::string_view token) { return token_ == token && !advance().empty(); }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("\"{}\"", token));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    bad_input("the expression \"{}\" needs {} at column {}", text_, expected, start_ + 1);
  }

  Expression node(size_t from, Kind kind, std::string_view word, std::vector<Expression> operands = {}) const {
    return {
        kind, std::string(word), {}, std::move(operands), std::string(trim_blanks(text_.substr(from, start_ - from)))};
  }

  Expression conditional() {
    const size_t from = start_;
    Expression then = binary(0);
    if (!accept("if")) return then;
    Expression condition = binary(0);
    expect("else");
    Expression otherwise = conditional();
    return node(from, Kind::kOperator, "if", {std::move(then), std::move(condition), std::move(otherwise)});
  }

  Expression binary(size_t level) {
    const size_t from = start_;
    if (level == kOperatorLevels.size()) return indexed();
    if (kOperatorLevels[level] == "not")
      return accept("not") ? node(from, Kind::kOperator, "not", {binary(level)}) : binary(level + 1);
    Expression left = binary(level + 1);
    while (lists_word(kOperatorLevels[level], token_)) {
      const std::string_view symbol = advance();
      left = node(from, Kind::kOperator, symbol, {std::move(left), binary(level + 1)});
    }
    return left;
  }

  Expression indexed() {
    const size_t from = start_;
    Expression whole = atom();
    while (token_ == "." || token_ == "[") {
      Expression index;
      if (advance() == ".") {
        index.literal.value = std::string(name());
      } else {
        index = conditional();
        expect("]");
      }
      whole = node(from, Kind::kOperator, "[]", {std::move(whole), std::move(index)});
    }
    return whole;
  }

  std::string_view name() {
    if (token_.empty() || !is_name_letter(token_.front())) refuse("a name or a value");
    return advance();
  }

  Expression atom() {
    const size_t from = start_;
    if (accept("(")) {
      Expression inner = conditional();
      expect(")");
      return inner;
    }
    if (token_.size() >= 2 && token_.front() == '\'' && token_.back() == '\'') {
      const std::string_view quoted = advance();
      return {.literal = {std::string(quoted.substr(1, quoted.size() - 2)), std::string(quoted)}};
    }
    const std::string_view word = name();
    if (is_digit(word.front()) || lists_word("true false null", word)) return {.literal = literal(word)};
    if (!accept("(")) return node(from, Kind::kName, word);
    std::vector<Expression> arguments = {conditional()};
    while (accept(",")) arguments.push_back(conditional());
    expect(")");
    return node(from, Kind::kCall, word, std::move(arguments));
  }

  Term literal(std::string_view word) const {
    Term term{.origin = std::string(word)};
    const Value value = value_from_text(word);
    if (const auto* flag = std::get_if<bool>(&value)) term.value = *flag;
    if (const auto* whole = std::get_if<int64_t>(&value)) term.value = static_cast<double>(*whole);
    if (const auto* real = std::get_if<double>(&value)) term.value = *real;
    if (term.is_null() && word != "null") bad_input("the expression \"{}\" holds {}, which is no number", text_, word);
    return term;
  }

  std::string_view text_;
  size_t start_ = 0;
  std::string_view token_;
};

}  // namespace

Expression Expression::parse(std::string_view text) {
  if (text.size() > kMaxExpressionLength)
    bad_input("the expression \"{:.80}...\" is longer than the limit of {} bytes", text, kMaxExpressionLength);
  return ExpressionParser(text).whole();
}

}  // namespace gs
