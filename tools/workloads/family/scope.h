#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tools/workloads/family/expression.h"

namespace gs {

// Evaluates a description's expressions against a model's config. The JSON that it is given outlives it.
class Scope {
 public:
  // A name that is no variable and in no "let" is looked for in the layer's own config, and then in each of `configs`.
  explicit Scope(std::vector<const Json*> configs) : configs_(std::move(configs)) {}

  // Copies that know more.
  Scope within(const Json& description) const;  // its "let" and "defaults"
  Scope with(const std::string& variable, Value value) const;
  Scope split_over(int64_t ranks) const;

  // A string is an expression, and any other value stands for itself. Throws bad input.
  Term evaluate(const Json& expression);

  // Null if the description lacks the key.
  Term member(const Json& description, const std::string& key);

  Term look_up(const std::string& name);

 private:
  Scope fresh_copy() const;
  Term evaluate(const Expression& expression);
  Term apply_operator(const Expression& expression);
  Term call(const Expression& expression);
  Term resolve(const std::string& name);

  std::vector<const Json*> configs_;
  std::vector<const Json*> lets_;  // the innermost first
  std::vector<const Json*> defaults_;
  std::map<std::string, Term> variables_;
  int64_t ranks_ = 1;
  std::map<std::string, Term> known_;
  int depth_ = 0;
  std::shared_ptr<std::map<std::string, Expression>> parsed_ = std::make_shared<std::map<std::string, Expression>>();
};

}  // namespace gs
