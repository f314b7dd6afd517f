#pragma once

#include <memory>

#include "gemmsmith/gemm.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/fixture.h"
#include "runtime/verify/verifier.h"

namespace gs {

// Its operands are GemmOperands. Exact data serve every problem: after a nonlinearity, only that step gets a range.
std::unique_ptr<Fixture> make_gemm_fixture(const GemmSpec& spec, Device& device, const FixtureRequest& request);

// Of the values before the nonlinearity: where its curve bends, and so that a clamp acts on some but not all.
double telling_magnitude(const GemmSpec& spec);

// A call on the reference's own data, but for M, the output and the addresses of the weights.
gemmsmith_gemm_args gemm_arguments_of(const verify::Product& product, const GemmSpec& spec);

// Packs test weights from make_operand, in the verifier's memory.
const std::byte* pack_test_weights(verify::Verifier& verifier, const GemmSpec& spec, const verify::Operand& weights,
                                   FixtureKind kind);

}  // namespace gs
