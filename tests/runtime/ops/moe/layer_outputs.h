#pragma once

#include <functional>

#include "runtime/ops/moe/problems.h"
#include "runtime/ops/moe/spec/fields.h"
#include "runtime/ops/moe/spec/operands.h"
#include "tests/support/rig.h"

namespace gs::test {

// Calls `check` with the output of each tactic that takes this call. Before each run, `out` is filled with `byte`.
inline void for_each_layer_output(Rig& rig, const api::Moe& problem, const api::MoeArgs& args, uint8_t byte,
                                  const std::function<void(const Floats&)>& check) {
  const MoeProblem layer(moe_spec_of(fields_of(problem.to_c())));
  const MoeOperands operands = moe_operands(layer.spec(), args.to_c());
  const int64_t values = args.m * problem.hidden;
  rig.for_each_tactic(layer, args.m, &operands, [&](const Rig::Run& run) {
    rig.device().fill(args.out, byte, values * sizeof(uint16_t), nullptr);
    run(0xFF);
    check(from_halves(problem.activations, rig.get<uint16_t>(args.out, values)));
  });
}

}  // namespace gs::test
