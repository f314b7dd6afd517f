#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/workloads/family/term.h"

namespace gs {

// A syntax tree. The syntax is a small part of Python's, with `a ?? b` for "a, unless that is missing".
struct Expression {
  // Throws bad input, quoting the text.
  static Expression parse(std::string_view text);

  enum class Kind { kLiteral, kName, kOperator, kCall };

  Kind kind = Kind::kLiteral;
  std::string word = {};  // the name, the function or the operator; "[]" indexes, and "if" has its condition second
  Term literal = {};
  std::vector<Expression> operands = {};
  std::string text = {};
};

}  // namespace gs
