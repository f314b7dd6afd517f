#pragma once

#include <memory>
#include <string_view>

namespace gs {

// A regular expression for Python's re.match: it matches from the start. Checkpoints use lookaheads, which RE2 lacks.
class Regex {
 public:
  // Both throw bad input: for an expression that cannot be read, and for one that backtracks without end.
  explicit Regex(std::string_view expression);
  bool matches(std::string_view text) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace gs
