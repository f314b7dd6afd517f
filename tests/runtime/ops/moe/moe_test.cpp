// The MoE layer on hand-made operands: its routers, the ids that engines send, packing and the workspace.
#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "kernels/verify/numbers.h"
#include "runtime/ops/moe/spec/traffic.h"
#include "tests/support/rig.h"

namespace gs::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kLayerWidth = 64;

// With x all ones, expert e gives e + 1 in every column.
struct CountingLayer {
  Rig& rig;
  api::Moe problem;
  api::MoeArgs args = {};

  CountingLayer(Rig& given, const api::Moe& layer) : rig(given), problem(layer) {
    problem.hidden = problem.intermediate = kLayerWidth;
    problem.nonlinearity = api::Nonlinearity::relu2;
    problem.max_m = 300;
    Floats alpha(problem.experts);
    for (size_t expert = 0; expert < alpha.size(); ++expert) alpha[expert] = static_cast<float>(expert + 1);
    args.w1 = args.w2 = rig.put(as_bf16(Floats(problem.experts * kLayerWidth * kLayerWidth, 1.0F / kLayerWidth)));
    args.w2_alpha = rig.put(alpha);
    args.x = rig.put(as_bf16(Floats(problem.max_m * kLayerWidth, 1)));
  }

  // Each token's last column.
  Floats run(int64_t tokens) {
    const api::MoeOp op = rig.runner().prepare(problem);
    args.m = tokens;
    if (args.out != args.x) args.out = rig.filled(tokens * kLayerWidth * 2);
    args.status = rig.put(std::vector<uint32_t>{0});
    op.run(args, rig.workspace(op));
    const auto out = rig.get<uint16_t>(args.out, tokens * kLayerWidth);
    Floats found;
    for (int64_t token = 1; token <= tokens; ++token) {
      found.push_back(static_cast<float>(decode(verify::Number::kBf16, out[token * kLayerWidth - 1])));
    }
    return found;
  }

  Floats run(const Ids& ids, const Floats& weights = {}) {
    args.ids = rig.put(ids);
    args.routing_weights = weights.empty() ? nullptr : rig.put(weights);
    return run(std::ssize(ids) / problem.top_k);
  }

  uint32_t status() const { return rig.get<uint32_t>(args.status, 1)[0]; }
};

struct RouterAnswer {
  Ids ids;
  Floats weights;
};

RouterAnswer route_one(Rig& rig, api::Moe problem, const Floats& logits, const Floats& bias = {}) {
  problem.experts = std::ssize(logits);
  CountingLayer layer(rig, problem);
  layer.args.logits = rig.put(logits);
  layer.args.router_bias = bias.empty() ? nullptr : rig.put(bias);
  layer.args.chosen_ids = rig.put(Ids(problem.top_k));
  layer.args.chosen_weights = rig.put(Floats(problem.top_k));
  layer.run(1);
  CHECK(layer.status() == 0);
  return {rig.get<int32_t>(layer.args.chosen_ids, problem.top_k),
          rig.get<float>(layer.args.chosen_weights, problem.top_k)};
}

void check_answer(const RouterAnswer& got, const RouterAnswer& wanted) {
  CHECK(got.ids == wanted.ids);
  for (size_t i = 0; i < wanted.weights.size(); ++i) CHECK(got.weights[i] == Approx(wanted.weights[i]).margin(1e-6));
}

}  // namespace

GS_TEST_ON_EVERY_FAMILY(routers, "each router gives its worked example", "[moe]") {
  using enum api::Router;
  Rig rig(device);
  const Floats logits = {1, 3, 2, 0};
  check_answer(route_one(rig, {.top_k = 2, .router = softmax}, logits), {{1, 2}, {0.643914, 0.236883}});
  check_answer(route_one(rig, {.top_k = 2, .router = renormalize}, logits), {{1, 2}, {0.731059, 0.268941}});
  check_answer(route_one(rig, {.top_k = 2, .router = renormalize_naive}, logits), {{1, 2}, {0.731059, 0.268941}});
  check_answer(route_one(rig, {.top_k = 2, .router = top_k}, logits), {{1, 2}, {3, 2}});
  check_answer(route_one(rig, {.top_k = 1, .router = llama4}, logits), {{1}, {0.952574}});

  // The largest logit loses with its group.
  const api::Moe deepseek = {
      .top_k = 2, .router = deepseek_v3, .expert_groups = 4, .top_groups = 2, .routed_scale = 2.5};
  check_answer(route_one(rig, deepseek, {2, -2, 1, 1, 0, 0, -1, 0.5}, {0, 0, 0, 0, 0.3, 0, 0, 0}),
               {{4, 2}, {1.015386, 1.484614}});

  const float masked = -std::numeric_limits<float>::infinity();
  check_answer(route_one(rig, {.top_k = 3, .router = top_k}, {-1, -0.0F, 0, -1}), {{1, 2, 0}, {0, 0, -1}});
  check_answer(route_one(rig, {.top_k = 2, .router = softmax}, {masked, 900, masked}), {{1, 0}, {1, 0}});
  check_answer(route_one(rig, {.top_k = 3, .router = renormalize}, {kNan, kNan, -5, kNan}), {{2, 0, 1}, {}});
  check_answer(route_one(rig, deepseek, Floats(8, kNan)), {{0, 1}, {}});
}

GS_TEST_ON_EVERY_FAMILY(odd_ids, "ids may be absent, repeated, elsewhere or out of range", "[moe]") {
  Rig rig(device);
  CountingLayer layer(rig, {.experts = 4, .total_experts = 8, .top_k = 2});
  // Few tokens take the short path, and many are sorted.
  for (const size_t repeats : {1, 100}) {
    const auto repeated = [&](const auto& values) {
      std::remove_cvref_t<decltype(values)> all;
      for (size_t i = 0; i < repeats; ++i) all.insert(all.end(), values.begin(), values.end());
      return all;
    };
    layer.args.first_expert = 0;
    CHECK(layer.run(repeated(Ids{0, -1, -1, -1}), repeated(Floats{0.5, kNan, kNan, kNan})) == repeated(Floats{0.5, 0}));
    CHECK(layer.run(repeated(Ids{3, 3, 3, 3})) == repeated(Floats{8, 8}));
    CHECK(layer.run(repeated(Ids{-1, -1})) == repeated(Floats{0}));
    CHECK(layer.run(repeated(Ids{1, 6, 4, 7})) == repeated(Floats{2, 0}));
    layer.args.first_expert = 4;
    CHECK(layer.run(repeated(Ids{1, 6, 4, 7})) == repeated(Floats{3, 5}));
    CHECK(layer.status() == 0);
    for (const int32_t bad : {8, -2, std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()}) {
      CHECK(layer.run(repeated(Ids{bad, 5})) == repeated(Floats{2}));
      CHECK(layer.status() == GEMMSMITH_FLAG_BAD_INDEX);
    }
  }
  layer.args.out = const_cast<void*>(layer.args.x);
  CHECK(layer.run({5, 6, 7, 4}) == Floats{5, 5});
}

GS_TEST_ON_EVERY_FAMILY(expert_packing, "experts packed one at a time are those packed together", "[moe]") {
  Rig rig(device);
  const api::MoeOp op = rig.runner().prepare(
      api::Moe{.experts = 3, .top_k = 1, .hidden = 96, .intermediate = 32, .weights = api::Format::nvfp4, .max_m = 1});
  Bytes source(3 * 64 * 96 / 2);
  for (size_t i = 0; i < source.size(); ++i) source[i] = verify::mix(1, i) & 0x77;
  const uint8_t* data = rig.put(source);
  for (const auto& [matrix, values] : {std::pair(api::ExpertMatrix::w1, 64 * 96), {api::ExpertMatrix::w2, 96 * 32}}) {
    const size_t bytes = op.packed_bytes(matrix);
    std::byte* together = rig.filled(bytes);
    std::byte* apart = rig.filled(bytes);
    op.pack(matrix, {.codes = data, .scales = data}, together);
    for (const int64_t expert : {2, 0, 1}) {
      op.pack(matrix, {.codes = data + expert * values / 2, .scales = data + expert * values / 16}, apart, {expert, 1});
    }
    CHECK(rig.get<uint8_t>(apart, bytes) == rig.get<uint8_t>(together, bytes));
    CHECK_THROWS_WITH(op.pack(matrix, {.codes = data, .scales = data}, apart, {2, 2}), contains("there are 3 experts"));
  }
}

GS_TEST_ON_EVERY_FAMILY(wide_intermediate, "an FP8 layer in FP16 keeps an intermediate value past FP16's range",
                        "[moe]") {
  Rig rig(device);
  constexpr int64_t kSide = 128;
  constexpr uint8_t kOneInE4m3 = 0x38;
  Bytes identity(kSide * kSide);
  for (int64_t i = 0; i < kSide; ++i) identity[i * kSide + i] = kOneInE4m3;
  Floats x(kSide);
  x[0] = 448;
  for (const auto weights : {api::Format::fp8, api::Format::fp8_block}) {
    const api::MoeOp op = rig.runner().prepare(api::Moe{.experts = 1,
                                                        .top_k = 1,
                                                        .hidden = kSide,
                                                        .intermediate = kSide,
                                                        .weights = weights,
                                                        .activations = api::Format::fp16,
                                                        .nonlinearity = api::Nonlinearity::relu2,
                                                        .max_m = 1});
    api::MoeArgs args = {.m = 1, .x = rig.put(as_halves(api::Format::fp16, x)), .out = rig.filled(2 * kSide)};
    args.ids = rig.put(Ids{0});
    args.w1 = args.w2 = rig.put(identity);
    args.w1_scales = rig.put(Floats{1});
    args.w2_scales = rig.put(Floats{1.0F / 64});
    op.run(args, rig.workspace(op));
    CHECK(decode(verify::Number::kFp16, rig.get<uint16_t>(args.out, 1)[0]) == 448.0F * 448 / 64);
  }
}

TEST_CASE("a layer's faulty call is named, and an empty one does nothing", "[moe]") {
  Rig rig("host");
  CountingLayer layer(rig, {.experts = 4, .top_k = 2});
  CHECK_NOTHROW(rig.runner().prepare(layer.problem).run({}, {}));
  CHECK_THROWS_WITH(layer.run(1), contains("\"ids\" is null"));
  api::Moe linear = layer.problem;
  linear.nonlinearity = api::Nonlinearity::none;
  CHECK_THROWS_WITH(rig.runner().prepare(linear), contains("a layer needs one"));
  const api::MoeArgs good = layer.args;
  const auto refuses = [&](const auto& spoil, const char* words) {
    layer.args = good;
    spoil(layer.args);
    CHECK_THROWS_WITH(layer.run(Ids{0, 1}), contains(words));
  };
  refuses([](api::MoeArgs& args) { args.w2 = nullptr; }, "\"w2\" is null");
  refuses([](api::MoeArgs& args) { args.logits = args.x; }, "prepared without a router");
  refuses([](api::MoeArgs& args) { args.w1_bias = args.x; }, "\"w1_bias\" is set");
  refuses([](api::MoeArgs& args) { args.w1_scales = args.x; }, "\"w1_scales\" is set");
  refuses([](api::MoeArgs& args) { args.first_expert = 1; }, "\"first_expert\" is 1");
  refuses([](api::MoeArgs& args) { args.x_stride = 8; }, "\"x_stride\" is 8");
}

TEST_CASE("drawn routings have distinct ids, and the busy experts that the floor counts", "[moe]") {
  constexpr int64_t kTokens = 24;
  constexpr int kDraws = 200;
  for (const Routing routing : {Routing::kRandom, Routing::kBalanced, Routing::kSkewed}) {
    const Traffic traffic = {routing, 32, 128, 4};
    double busy = 0;
    for (int seed = 0; seed < kDraws; ++seed) {
      const Ids ids = traffic.draw(kTokens, seed);
      REQUIRE(std::set(ids.end() - 4, ids.end()).size() == 4);
      busy += 32 - static_cast<double>(std::ranges::count(traffic.counts(ids), 0));
    }
    CHECK(busy / kDraws == Approx(traffic.busy_experts(kTokens)).epsilon(0.04));
  }
  const auto crowd = [](Routing routing) {
    const Traffic traffic = {routing, 128, 128, 4};
    return std::ranges::max(traffic.counts(traffic.draw(3200, 1)));
  };
  CHECK(crowd(Routing::kBalanced) == 100);
  CHECK(crowd(Routing::kRandom) < 150);
  CHECK(crowd(Routing::kSkewed) > 500);
}

}  // namespace gs::test
