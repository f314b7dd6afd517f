#include "runtime/plan/verdict.h"

#include <fmt/core.h>

namespace gs {

std::string Verdict::reason() const { return fmt::format("{}", *this); }

}  // namespace gs
