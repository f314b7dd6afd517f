#pragma once

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/problem.h"

namespace gs {

// `spec` outlives them.
Tactics layer_tactics(const MoeSpec& spec, const Target& target);

}  // namespace gs
