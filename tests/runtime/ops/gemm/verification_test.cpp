// A verifier that cannot fail proves nothing: each small fault here must be found and named.
#include "kernels/args/gemm_operands.h"
#include "runtime/ops/moe/spec/operands.h"
#include "runtime/tactic/problem.h"
#include "tests/support/rig.h"

namespace gs::test {
namespace {

// Runs the first tactic that takes the call, on the fixture's operands as `spoil` leaves them.
template <class Operands = GemmOperands>
std::string mismatch_after(Rig& rig, const Fields& fields, FixtureKind kind,
                           const std::type_identity_t<std::function<void(Operands&)>>& spoil) {
  constexpr int64_t kTokens = 9;
  constexpr int64_t kWorkspaceBytes = 1 << 20;
  Device& device = rig.device();
  const auto problem = make_problem(fields);
  const auto fixture = problem->fixture(device, {.kind = kind, .m = kTokens});
  Operands operands = *static_cast<const Operands*>(fixture->operands(0));
  spoil(operands);
  Call call = {kTokens, &operands, rig.filled(kWorkspaceBytes), kWorkspaceBytes};
  if constexpr (std::is_same_v<Operands, GemmOperands>) call.m = operands.m;
  for (const auto& tactic : problem->tactics({device.description(), device.catalog()})) {
    ApprovedPlan approved;
    if (tactic->tier() == Tier::kVendor || !admit(*tactic, call, device.description(), approved)) continue;
    tactic->prepare(device, call.m, call.m);
    fixture->poison(nullptr);
    tactic->execute(call, approved, device);
    return fixture->find_mismatch(nullptr).value_or("right");
  }
  return "no tactic";
}

}  // namespace

GS_TEST_ON_BOTH_DEVICES(faults_are_found,
                        "verification finds a missing row, a stray write, a wrong scale and one lost term", "[gemm]") {
  Rig rig(device);
  constexpr int64_t kLength = 4096;
  for (const char* weights : {"bf16", "fp16", "fp8", "fp8_row", "fp8_block", "nvfp4", "mxfp4", "int4"}) {
    for (const char* output : {"bf16", "nvfp4"}) {
      const Fields fields = {{"n", int64_t{48}}, {"k", kLength}, {"weights", weights}, {"output", output}};
      INFO(fields.describe());
      for (const FixtureKind kind : {FixtureKind::kExact, FixtureKind::kRandom}) {
        const auto found = [&](const auto& spoil) { return mismatch_after(rig, fields, kind, spoil); };
        CHECK(found([](GemmOperands&) {}) == "right");
        CHECK_THAT(found([](GemmOperands& call) { call.m -= 1; }), contains("row 8, column 0"));
        CHECK_THAT(found([](GemmOperands& call) { call.epilogue.out_stride += 16; }), contains("outside the output"));
        for (const float alpha : {0.F, 1.1F}) {
          CHECK_THAT(found([&](GemmOperands& call) {
                       call.epilogue.alpha = {rig.put(Floats{alpha}), 0, 0};
                     }),
                     contains("outputs are wrong"));
        }
      }
      const auto lose_last_term = [&](GemmOperands& call) {
        const int bytes = bits_of(call.x.format) / 8;
        rig.device().fill(static_cast<std::byte*>(const_cast<void*>(call.x.data)) + (kLength - 1) * bytes, 0, bytes,
                          nullptr);
      };
      if (fields.text("output") == "nvfp4") continue;  // one term is less than its rounding
      CHECK_THAT(mismatch_after(rig, fields, FixtureKind::kExact, lose_last_term), contains("row 0"));
    }
  }
}

GS_TEST_ON_BOTH_DEVICES(block_faults_are_found, "verification of FP8 blocks finds a wrong scale and a misplaced one",
                        "[gemm]") {
  Rig rig(device);
  const Fields fields = {{"n", int64_t{512}},
                         {"k", int64_t{256}},
                         {"weights", "fp8_block"},
                         {"nonlinearity", "swiglu"},
                         {"output", "fp8_block"}};
  const auto found = [&](const auto& spoil) { return mismatch_after(rig, fields, FixtureKind::kExact, spoil); };
  CHECK(found([](GemmOperands&) {}) == "right");
  CHECK_THAT(found([](GemmOperands& call) { call.epilogue.gate_beta = 0.05F; }), contains("outputs are wrong"));
  CHECK_THAT(found([](GemmOperands& call) { call.out_scale_stride += 1; }), contains("outside the output"));
}

GS_TEST_ON_BOTH_DEVICES(router_faults_are_found, "verification of a router's product finds a lost bias and a lost gate",
                        "[moe]") {
  Rig rig(device);
  const Fields fields = {{"op", "moe"},
                         {"experts", int64_t{9}},
                         {"top_k", int64_t{3}},
                         {"hidden", int64_t{256}},
                         {"intermediate", int64_t{64}},
                         {"router", "softmax"},
                         {"router_product", true},
                         {"shared_experts", int64_t{1}},
                         {"shared_gates", true}};
  const auto found = [&](const auto& spoil) {
    return mismatch_after<MoeOperands>(rig, fields, FixtureKind::kExact, spoil);
  };
  CHECK(found([](MoeOperands&) {}) == "right");
  CHECK_THAT(found([](MoeOperands& call) { call.logit_bias = nullptr; }), contains("of token 0"));
  CHECK_THAT(found([](MoeOperands& call) { call.route.has_shared_gates = 0; }), contains("choice 2 of token 0"));
}

GS_TEST_ON_BOTH_DEVICES(grouped_faults_are_found, "verification finds a forgotten map and a forgotten gate scale",
                        "[grouped]") {
  Rig rig(device);
  const Fields fields = {{"op", "grouped"}, {"experts", int64_t{6}}, {"n", int64_t{48}},        {"k", int64_t{64}},
                         {"gather", true},  {"bias", "element"},     {"nonlinearity", "swiglu"}};
  const auto found = [&](const auto& spoil) {
    return mismatch_after<GroupedOperands>(rig, fields, FixtureKind::kExact,
                                           [&](GroupedOperands& call) { spoil(call.product); });
  };
  CHECK(found([](GroupedProduct&) {}) == "right");
  CHECK_THAT(found([](GroupedProduct& call) { call.bias_rows.rows = nullptr; }), contains("outputs are wrong"));
  CHECK_THAT(found([](GroupedProduct& call) { call.x_rows = {nullptr, 2, 5}; }), contains("outputs are wrong"));
  CHECK_THAT(found([](GroupedProduct& call) { call.gate_scales = nullptr; }), contains("outputs are wrong"));
}

GS_TEST_ON_BOTH_DEVICES(layer_faults_are_found,
                        "verification of a layer finds one lost term, a small error in a weight and a lost flag",
                        "[moe]") {
  Rig rig(device);
  for (const char* weights : {"bf16", "fp8", "fp8_block", "nvfp4", "int4"}) {
    const Fields fields = {{"op", "moe"},
                           {"experts", int64_t{8}},
                           {"top_k", int64_t{8}},
                           {"hidden", int64_t{256}},
                           {"intermediate", int64_t{256}},
                           {"weights", weights}};
    INFO(weights);
    const auto found = [&](FixtureKind kind, const auto& spoil) {
      return mismatch_after<MoeOperands>(rig, fields, kind, spoil);
    };
    const auto scale_weights = [&](float factor) {
      return [&rig, factor](MoeOperands& call) {
        Floats scaled = rig.get<float>(call.weights, size_t{9} * 8);
        for (float& weight : scaled) weight *= factor;
        call.weights = rig.put(scaled);
      };
    };
    const auto lose_last_term = [&](MoeOperands& call) {
      rig.device().fill(static_cast<uint16_t*>(const_cast<void*>(call.x)) + 255, 0, 2, nullptr);
    };
    CHECK(found(FixtureKind::kExact, scale_weights(1)) == "right");
    CHECK_THAT(found(FixtureKind::kExact, scale_weights(1.03F)), contains("outputs are wrong"));
    CHECK_THAT(found(FixtureKind::kRandom, scale_weights(1.25F)), contains("outputs are wrong"));
    CHECK_THAT(found(FixtureKind::kExact, lose_last_term), contains("row 0"));
    CHECK_THAT(found(FixtureKind::kExact, [](MoeOperands& call) { call.flags = nullptr; }), contains("status word"));
  }
}

}  // namespace gs::test
