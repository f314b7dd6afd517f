// NaN and infinity reach the outputs that depend on them, and no others.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/rig.h"

namespace gs::test {
namespace {

constexpr int64_t kOnesN = 64;
constexpr int64_t kOnesK = 256;
constexpr uint8_t kE4m3One = 0x38;

// Weights of all ones. The call lacks x and its scales.
api::GemmArgs weights_of_ones(Rig& rig, const api::Gemm& problem, int64_t m) {
  constexpr size_t kCount = kOnesN * kOnesK;
  if (problem.weights == api::Format::bf16) return {.m = m, .weights = rig.put(as_bf16(Floats(kCount, 1)))};
  if (problem.weights != api::Format::nvfp4) {
    return {.m = m, .weights = rig.filled(kCount, kE4m3One), .weight_scales = rig.put(Floats(kOnesN, 1))};
  }
  const api::PackArgs source = {.codes = rig.filled(kCount / 2, 0x22), .scales = rig.filled(kCount / 16, kE4m3One)};
  if (problem.layout == api::Layout::plain) return {.m = m, .weights = source.codes, .weight_scales = source.scales};
  return {.m = m, .weights = rig.packed(problem, source)};
}

// Quantises x with computed scales, and hands it to the product.
void give_quantized(Rig& rig, api::Format format, const Floats& x, api::GemmArgs& args) {
  const bool per_tensor = format == api::Format::fp8 || format == api::Format::nvfp4;
  const api::QuantizeOp op =
      rig.runner().prepare(api::Quantize{.k = kOnesK, .output = format, .dynamic = per_tensor, .max_m = args.m});
  const api::QuantizeArgs made = {.m = args.m,
                                  .x = rig.put(as_bf16(x)),
                                  .out = rig.filled(x.size()),
                                  .scales = format == api::Format::fp8 ? nullptr : rig.filled(x.size()),
                                  .tensor_scale = per_tensor ? rig.put(Floats{0}) : nullptr};
  op.run(made, rig.workspace(op));
  args.x = made.out;
  args.x_scales = made.scales != nullptr ? made.scales : made.tensor_scale;
  if (format == api::Format::nvfp4) args.alpha = made.tensor_scale;
}

// Each format of activations that is quantised, with the weights that take it.
std::vector<api::Gemm> quantized_problems() {
  using enum api::Format;
  return {{.n = kOnesN, .k = kOnesK, .weights = fp8},
          {.n = kOnesN, .k = kOnesK, .weights = fp8_row},
          {.n = kOnesN, .k = kOnesK, .weights = fp8_block},
          {.n = kOnesN, .k = kOnesK, .weights = nvfp4, .activations = nvfp4},
          {.n = kOnesN, .k = kOnesK, .weights = nvfp4, .activations = nvfp4, .layout = api::Layout::plain}};
}

}  // namespace

GS_TEST_ON_EVERY_FAMILY(zero_beta, "a beta of 0 leaves out a bias of NaN", "[gemm]") {
  Rig rig(device);
  std::vector<api::Gemm> problems = quantized_problems();
  problems.push_back({.n = kOnesN, .k = kOnesK, .weights = api::Format::bf16});
  for (api::Gemm problem : problems) {
    for (const int64_t m : {4, 132}) {
      // Under every format's computed scale, 2688 is exact.
      const Floats x(m * kOnesK, 2688);
      api::GemmArgs args = weights_of_ones(rig, problem, m);
      if (problem.weights == api::Format::bf16) {
        args.x = rig.put(as_bf16(x));
      } else {
        give_quantized(rig, problem.weights, x, args);
      }
      args.beta = rig.put(Floats{0});
      args.bias = rig.filled(m * kOnesN * sizeof(float), 0xFF);
      args.out = rig.filled(m * kOnesN * sizeof(uint16_t));
      for (const api::Bias bias : {api::Bias::channel, api::Bias::token, api::Bias::element}) {
        problem.bias = bias;
        rig.for_each_tactic(problem, args, [&](const Rig::Run& run) {
          rig.device().fill(args.out, 0xFF, m * kOnesN * sizeof(uint16_t), nullptr);
          run(0xFF);
          const Floats out = from_halves(api::Format::bf16, rig.get<uint16_t>(args.out, m * kOnesN));
          CHECK(difference(out, Floats(out.size(), 2688 * kOnesK)) == "equal");
        });
      }
    }
  }
}

GS_TEST_ON_EVERY_FAMILY(zero_beta_in_place, "a beta of 0 overwrites an output of NaN that is its own bias", "[gemm]") {
  Rig rig(device);
  constexpr int64_t kTokens = 16;
  const api::Gemm problem = {.n = kOnesN, .k = kOnesK, .weights = api::Format::bf16, .bias = api::Bias::element};
  api::GemmArgs args = weights_of_ones(rig, problem, kTokens);
  args.x = rig.put(as_bf16(Floats(kTokens * kOnesK, 1)));
  args.bias = args.out = rig.filled(kTokens * kOnesN * sizeof(float));
  args.beta = rig.put(Floats{-0.0F});
  rig.expect(problem, args, Floats(kTokens * kOnesN, kOnesK));
}

GS_TEST_ON_EVERY_FAMILY(infinite_row, "under computed scales, an infinity spoils its own row and no other", "[gemm]") {
  Rig rig(device);
  constexpr int64_t kTokens = 4;
  Floats x(kTokens * kOnesK, 2688);
  x[1 * kOnesK + 200] = std::numeric_limits<float>::infinity();
  x[2 * kOnesK] = -std::numeric_limits<float>::infinity();
  for (api::Gemm problem : quantized_problems()) {
    problem.output = api::Format::fp32;
    api::GemmArgs args = weights_of_ones(rig, problem, kTokens);
    give_quantized(rig, problem.weights, x, args);
    args.out = rig.filled(kTokens * kOnesN * sizeof(float));
    rig.for_each_tactic(problem, args, [&](const Rig::Run& run) {
      rig.device().fill(args.out, 0, kTokens * kOnesN * sizeof(float), nullptr);
      run(0);
      const Floats out = rig.get<float>(args.out, kTokens * kOnesN);
      const auto row = [&](int64_t token) { return Floats(&out[token * kOnesN], &out[token * kOnesN] + kOnesN); };
      for (const int64_t token : {0, 3}) CHECK(row(token) == Floats(kOnesN, 2688 * kOnesK));
      for (const int64_t token : {1, 2}) {
        CHECK(std::ranges::none_of(row(token), [](float value) { return std::isfinite(value); }));
      }
    });
  }
}

GS_TEST_ON_EVERY_FAMILY(given_scale, "under a given FP8 scale, an infinity saturates", "[gemm]") {
  Rig rig(device);
  const api::QuantizeOp op = rig.runner().prepare(api::Quantize{.k = 2, .output = api::Format::fp8, .max_m = 1});
  const float infinity = std::numeric_limits<float>::infinity();
  std::byte* out = rig.filled(2);
  op.run({.m = 1, .x = rig.put(as_bf16({infinity, -infinity})), .out = out, .tensor_scale = rig.put(Floats{2})});
  CHECK(rig.get<uint8_t>(out, 2) == Bytes{0x7E, 0xFE});
}

}  // namespace gs::test
