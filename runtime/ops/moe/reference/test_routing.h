// A layer's test routing, and what a router should make of its logits.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/fixture.h"

namespace gs {

struct TestRouting {
  std::vector<int32_t> ids;  // [tokens][top_k]
  std::vector<float> weights;
  std::vector<float> logits;  // with a router: [tokens][logit_count], each exact in the logits' format
  std::vector<float> bias;
  std::vector<int64_t> padding_tokens;  // that have no expert, so that their rows of x may hold anything
  bool has_bad_id = false;
};

// The exact pass adds what engines and faults bring: ids of -1 with NaN weights, repeated ids, ids out of range and a
// crowded expert. The routers here work in FP64, and share no code with those that serve.
TestRouting make_test_routing(const MoeSpec& spec, FixtureKind kind, int64_t tokens, uint64_t seed);

std::vector<float> draw_router_bias(const MoeSpec& spec, uint64_t seed);

// Sets a token's ids and weights. False, with nothing set, if FP32 might order its scores in another way.
bool route_by_logits(const MoeSpec& spec, const std::vector<double>& logits, int64_t token, TestRouting& routing);

}  // namespace gs
