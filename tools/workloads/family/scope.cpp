#include "tools/workloads/family/scope.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr int kMaxNameDepth = 24;

Term arithmetic(const Expression& expression, double left, double right) {
  const std::string& symbol = expression.word;
  if (symbol == "<") return {left < right};
  if (symbol == "<=") return {left <= right};
  if (symbol == ">") return {left > right};
  if (symbol == ">=") return {left >= right};
  if (symbol == "+") return {left + right, expression.text};
  if (symbol == "-") return {left - right, expression.text};
  if (symbol == "*") return {left * right, expression.text};
  if (right == 0) bad_input("\"{}\" divides by zero", expression.text);
  if (symbol == "/") return {left / right, expression.text};
  const double quotient = std::floor(left / right);
  return {symbol == "//" ? quotient : left - quotient * right, expression.text};
}

}  // namespace

Scope Scope::fresh_copy() const {
  Scope copy = *this;
  copy.known_.clear();
  return copy;
}

Scope Scope::within(const Json& description) const {
  Scope inner = fresh_copy();
  if (description.contains("let")) inner.lets_.insert(inner.lets_.begin(), &description["let"]);
  if (description.contains("defaults")) inner.defaults_.insert(inner.defaults_.begin(), &description["defaults"]);
  return inner;
}

Scope Scope::with(const std::string& variable, Value value) const {
  Scope inner = fresh_copy();
  inner.variables_[variable] = Term::of(json_from_value(value), variable);
  return inner;
}

Scope Scope::split_over(int64_t ranks) const {
  Scope inner = fresh_copy();
  inner.ranks_ = ranks;
  return inner;
}

Term Scope::member(const Json& description, const std::string& key) {
  if (!description.contains(key)) return {.origin = key};
  Term term = evaluate(description[key]);
  if (term.origin.empty()) term.origin = key;
  return term;
}

Term Scope::evaluate(const Json& expression) {
  if (!expression.is_string()) return Term::of(expression, "");
  const auto& text = expression.get_ref<const std::string&>();
  if (!parsed_->contains(text)) parsed_->emplace(text, Expression::parse(text));
  return evaluate(parsed_->at(text));
}

Term Scope::evaluate(const Expression& expression) {
  switch (expression.kind) {
    case Expression::Kind::kName: return look_up(expression.word);
    case Expression::Kind::kOperator: return apply_operator(expression);
    case Expression::Kind::kCall: return call(expression);
    default: return expression.literal;
  }
}

Term Scope::apply_operator(const Expression& expression) {
  const std::string& symbol = expression.word;
  const auto operand = [&](size_t position) { return evaluate(expression.operands[position]); };
  if (symbol == "if") return operand(operand(1).truth() ? 0 : 2);
  Term left = operand(0);
  if (symbol == "not") return {!left.truth()};
  if (symbol == "and") return left.truth() ? operand(1) : left;
  if (symbol == "or") return left.truth() ? left : operand(1);
  if (symbol == "??" && !left.is_null()) return left;
  Term right = operand(1);
  if (symbol == "??") return right.is_null() ? left : right;
  if (symbol == "[]") return left.at(right);
  if (symbol == "in") return {right.holds(left)};
  if (symbol == "==" || symbol == "!=") return {(left.value == right.value) == (symbol == "==")};
  const double first = left.number();
  return arithmetic(expression, first, right.number());
}

Term Scope::call(const Expression& expression) {
  const std::string& function = expression.word;
  const size_t count = expression.operands.size();
  const Term first = evaluate(expression.operands.front());
  const auto whole = [&](int64_t result) { return Term{static_cast<double>(result), expression.text}; };
  if (function == "len" && count == 1) return whole(first.length());
  if (function == "round_up" && count == 2)
    return whole(round_up(first.size(0), evaluate(expression.operands[1]).size()).value());
  if ((function != "split" && function != "repeat") || count != 1)
    bad_input("\"{}\" is none of split(x), repeat(x), len(x) and round_up(x, multiple)", expression.text);
  const int64_t total = first.size();
  if (total % ranks_ == 0) return whole(total / ranks_);
  if (function == "split")
    bad_input("--tp {0} cannot split the model: {0} does not divide {1} ({2})", ranks_, total, first.origin);
  if (ranks_ % total != 0)
    bad_input("--tp {0} cannot split the model: of {0} and {1} ({2}), neither divides the other", ranks_, total,
              first.origin);
  return whole(1);
}

Term Scope::look_up(const std::string& name) {
  if (variables_.contains(name)) return variables_.at(name);
  if (!known_.contains(name)) {
    if (++depth_ > kMaxNameDepth) bad_input("\"{}\" is defined in terms of itself, or too deeply", name);
    known_[name] = resolve(name);
    --depth_;
  }
  return known_.at(name);
}

Term Scope::resolve(const std::string& name) {
  for (const Json* let : lets_) {
    if (let->contains(name)) return member(*let, name);
  }
  if (variables_.contains("layer") && name != "per_layer_config") {
    Term own = look_up("per_layer_config").at(variables_.at("layer")).at({name});
    if (!own.is_null()) return own;
  }
  for (const Json* config : configs_) {
    const auto found = config->find(name);
    if (found != config->end() && !found->is_null()) return Term::of(*found, name);
  }
  for (const Json* defaults : defaults_) {
    if (defaults->contains(name)) return member(*defaults, name);
  }
  return {.origin = name};
}

}  // namespace gs
