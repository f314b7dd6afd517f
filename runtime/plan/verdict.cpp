#include "runtime/plan/verdict.h"

#include <fmt/core.h>

namespace gs {

std::string Verdict::reason() const {
  if (cause_ == nullptr) return {};
  return fmt::format(fmt::runtime(cause_), values_[0], values_[1], values_[2], values_[3]);
}

}  // namespace gs
