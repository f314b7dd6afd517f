#pragma once

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics grouped_tactics(const GroupedSpec& spec, const Target& target);

}  // namespace gs
