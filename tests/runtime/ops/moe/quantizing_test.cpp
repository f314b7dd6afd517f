// An FP8 layer gives the same bits whether its products quantise their own input, or launches before them do.
#include <cmath>
#include <optional>

#include "kernels/formats/scalar.h"
#include "kernels/verify/numbers.h"
#include "tests/runtime/ops/moe/layer_outputs.h"

namespace gs::test {
namespace {

// Both K end within a block and a stage, and the longer takes several passes of the loader and wraps its ring.
constexpr int64_t kLayerHidden = 2576;
constexpr int64_t kLayerIntermediate = 352;
constexpr int64_t kLayerExperts = 6;
constexpr int64_t kLayerTokens = 3;

Bytes finite_e4m3(uint64_t seed, int64_t count) {
  Bytes codes(count);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = verify::mix(seed, i) & 0xBF;
  return codes;
}

Floats uneven_scales(uint64_t seed, int64_t count) {
  Floats scales(count);
  for (size_t i = 0; i < scales.size(); ++i) scales[i] = static_cast<float>(verify::mix(seed, i) % 100 + 20) / 1000;
  return scales;
}

// Each block of 128 has a size of its own, and some are all zeros.
std::vector<uint16_t> uneven_tokens(int64_t count) {
  std::vector<uint16_t> values(count);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto size = static_cast<int>(verify::mix(1, i / 128) % 12);
    const float value = static_cast<float>(verify::mix(2, i) % 2001) - 1000;
    values[i] = float_to_half(Format::kBf16, size == 0 ? 0 : std::ldexp(value, size - 16));
  }
  return values;
}

void check_one_result(Rig& rig, const api::Moe& problem, const api::MoeArgs& args) {
  std::optional<Floats> first;
  for_each_layer_output(rig, problem, args, 0xFF, [&](const Floats& out) {
    if (!first) first = out;
    CHECK(difference(out, *first) == "equal");
  });
}

}  // namespace

TEST_CASE("every tactic of a batch-invariant FP8 layer gives the same bits, at any alignment of x", "[moe][gpu]") {
  GS_REQUIRE_GPU();
  Rig rig("cuda:0");
  constexpr int64_t kMatrix = kLayerHidden * kLayerIntermediate;
  const uint16_t* x = rig.put(uneven_tokens(kLayerTokens * (kLayerHidden + 3) + 1));
  api::MoeArgs args = {.m = kLayerTokens, .out = rig.filled(kLayerTokens * kLayerHidden * sizeof(uint16_t))};
  args.ids = rig.put(std::vector<int32_t>{4, 1, -1, 5, 0, 4});
  args.routing_weights = rig.put(uneven_scales(3, 2 * kLayerTokens));
  args.w1 = rig.put(finite_e4m3(4, 2 * kLayerExperts * kMatrix));
  args.w2 = rig.put(finite_e4m3(5, kLayerExperts * kMatrix));
  args.w1_scales = args.w2_scales = rig.put(uneven_scales(6, kLayerExperts * kLayerHidden));
  for (const api::Format weights : {api::Format::fp8, api::Format::fp8_row, api::Format::fp8_block}) {
    for (const bool is_aligned : {true, false}) {
      args.x = is_aligned ? x : x + 1;
      args.x_stride = is_aligned ? kLayerHidden : kLayerHidden + 3;
      check_one_result(rig,
                       {.experts = kLayerExperts,
                        .top_k = 2,
                        .hidden = kLayerHidden,
                        .intermediate = kLayerIntermediate,
                        .weights = weights,
                        .activations = api::Format::bf16,
                        .batch_invariant = true,
                        .max_m = kLayerTokens},
                       args);
    }
  }
}

}  // namespace gs::test
