#pragma once

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/fixture.h"

namespace gs {

// Their operands are GroupedOperands and MoeOperands.
std::unique_ptr<Fixture> make_grouped_fixture(const GroupedSpec& spec, Device& device, const FixtureRequest& request);
std::unique_ptr<Fixture> make_layer_fixture(const MoeSpec& spec, Device& device, const FixtureRequest& request);

}  // namespace gs
