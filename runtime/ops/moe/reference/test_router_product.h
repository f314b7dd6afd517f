// Test data for a layer that computes its own logits.
#pragma once

#include "runtime/ops/moe/reference/test_routing.h"
#include "runtime/verify/verifier.h"

namespace gs {

struct TestRouterProduct {
  verify::Array weights;
  verify::Array bias;
};

// Exact data, so that x of exact data has only one right routing.
TestRouterProduct make_test_router_product(verify::Verifier& verifier, const MoeSpec& spec);

// That routing. The few tokens whose scores are too close to call become zeros in x.
TestRouting route_hidden_states(verify::Verifier& verifier, const MoeSpec& spec, const TestRouterProduct& router,
                                const verify::Array& x, uint64_t seed);

}  // namespace gs
