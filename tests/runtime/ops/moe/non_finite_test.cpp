// Overflow, NaN and infinity in grouped products and layers, on every tactic.
#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/ops/moe/problems.h"
#include "runtime/ops/moe/spec/fields.h"
#include "runtime/ops/moe/spec/operands.h"
#include "tests/runtime/ops/moe/layer_outputs.h"

namespace gs::test {
namespace {

constexpr int64_t kSide = 128;  // of every matrix here
constexpr int64_t kExperts = 2;

struct ExpertWeights {
  const void* data = nullptr;
  const void* scales = nullptr;
};

// All ones. `pack` takes a PackArgs and returns the packed weights.
template <class Pack>
ExpertWeights experts_of_ones(Rig& rig, api::Format format, const Pack& pack) {
  using enum api::Format;
  constexpr size_t kCount = kExperts * kSide * kSide;
  if (format == bf16 || format == fp16) return {rig.put(as_halves(format, Floats(kCount, 1)))};
  if (format == nvfp4) return {pack({.codes = rig.filled(kCount / 2, 0x22), .scales = rig.filled(kCount / 16, 0x38)})};
  if (format == mxfp4) return {pack({.codes = rig.filled(kCount / 2, 0x22), .scales = rig.filled(kCount / 32, 127)})};
  if (format != int4) return {rig.filled(kCount, 0x38), rig.put(Floats(kExperts * kSide, 1))};
  return {pack({.codes = rig.filled(kCount / 2, 0x99), .scales = rig.put(as_halves(fp16, Floats(kCount / 128, 1)))})};
}

// Every token chooses both experts. With x all ones, h is all ones, and expert e gives `results[e]` in every column.
struct TwoExpertLayer {
  Rig& rig;
  api::Moe problem;
  api::MoeArgs args = {};

  TwoExpertLayer(Rig& given, api::Format weights, api::Format activations, int64_t m, const Floats& results)
      : rig(given),
        problem{.experts = kExperts,
                .top_k = 2,
                .hidden = kSide,
                .intermediate = kSide,
                .weights = weights,
                .activations = activations,
                .nonlinearity = api::Nonlinearity::relu2,
                .max_m = m} {
    const auto [data, scales] = experts_of_ones(rig, weights, [&](const api::PackArgs& source) {
      const api::MoeOp op = rig.runner().prepare(problem);
      std::byte* packed = rig.filled(op.packed_bytes());
      op.pack(api::ExpertMatrix::w1, source, packed);
      return packed;
    });
    std::vector<int32_t> ids(2 * m);
    for (size_t slot = 0; slot < ids.size(); ++slot) ids[slot] = static_cast<int32_t>(slot % 2);
    args.m = m;
    args.x = rig.put(as_halves(activations, Floats(m * kSide, 1)));
    args.out = rig.filled(m * kSide * sizeof(uint16_t));
    args.ids = rig.put(ids);
    args.w1 = args.w2 = data;
    args.w1_scales = args.w2_scales = scales;
    args.w1_alpha = rig.put(Floats(kExperts, 1.0F / kSide));
    args.w2_alpha = rig.put(Floats{results[0] / kSide, results[1] / kSide});
  }

  void for_each_output(const std::function<void(const Floats&)>& check) const {
    for_each_layer_output(rig, problem, args, 0, check);
  }
};

// Four rows of x, all ones, which two experts of all ones multiply.
struct GatheredOnes {
  static constexpr int64_t kXRows = 4;

  Rig& rig;
  api::Gemm product;
  api::GemmArgs args = {};

  GatheredOnes(Rig& given, api::Format weights, int64_t m)
      : rig(given), product{.n = kSide, .k = kSide, .batch = kExperts, .weights = weights, .max_m = m} {
    const auto [data, scales] =
        experts_of_ones(rig, weights, [&](const api::PackArgs& source) { return rig.packed(product, source); });
    args = {.m = m, .weights = data, .out = rig.filled(m * kSide * sizeof(uint16_t)), .weight_scales = scales};
    args.x = rig.put(as_bf16(Floats(kXRows * kSide, 1)));
    if (scales != nullptr) args.x = rig.filled(kXRows * kSide, 0x38);
  }

  // `wanted` has each row's value.
  void expect(const std::vector<int32_t>& x_rows, const Floats& wanted) const {
    const auto half = static_cast<int32_t>(args.m / 2);
    const gemmsmith_gemm_problem dense = product.to_c();
    const GroupedProblem grouped(
        grouped_spec_of(fields_of({sizeof(gemmsmith_grouped_problem), &dense, 0, 1, 0}, dense)));
    gemmsmith_grouped_args call = {};
    call.counts = rig.put(std::vector{half, half});
    call.x_rows = rig.put(x_rows);
    call.x_row_count = kXRows;
    const GroupedOperands operands = grouped_operands(grouped.spec(), call, args.to_c());
    Floats all;
    for (const float value : wanted) all.insert(all.end(), kSide, value);
    rig.for_each_tactic(grouped, args.m, &operands, [&](const Rig::Run& run) {
      rig.device().fill(args.out, 0xFF, all.size() * sizeof(uint16_t), nullptr);
      run(0xFF);
      CHECK(difference(from_halves(api::Format::bf16, rig.get<uint16_t>(args.out, all.size())), all) == "equal");
    });
  }
};

}  // namespace

GS_TEST_ON_EVERY_FAMILY(wide_results, "an FP16 layer's experts may pass FP16's range where their sum does not",
                        "[moe]") {
  using enum api::Format;
  struct Case {
    Floats results;
    float weight;
    float sum;
  };
  Rig rig(device);
  for (const api::Format weights : {fp16, fp8, fp8_row, fp8_block, nvfp4, mxfp4, int4}) {
    for (const int64_t m : {1, 64}) {
      for (const Case& each : {Case{{102400, 102400}, 0.1F, 20480}, Case{{102400, -81920}, 1, 20480}}) {
        TwoExpertLayer layer(rig, weights, fp16, m, each.results);
        layer.args.routing_weights = rig.put(Floats(2 * m, each.weight));
        layer.for_each_output(
            [&](const Floats& out) { CHECK(difference(out, Floats(out.size(), each.sum)) == "equal"); });
      }
    }
  }
}

GS_TEST_ON_EVERY_FAMILY(infinite_token, "an infinity in a layer's x spoils its own token and no other", "[moe]") {
  using enum api::Format;
  Rig rig(device);
  for (const api::Format weights : {bf16, fp8, fp8_row, fp8_block, nvfp4}) {
    for (const int64_t m : {1, 40}) {
      TwoExpertLayer layer(rig, weights, bf16, m, {1, 2});
      Floats x(m * kSide, 1);
      x[5] = std::numeric_limits<float>::infinity();
      layer.args.x = rig.put(as_bf16(x));
      layer.for_each_output([&](const Floats& out) {
        CHECK(std::none_of(out.begin(), out.begin() + kSide, [](float value) { return std::isfinite(value); }));
        CHECK(std::all_of(out.begin() + kSide, out.end(), [](float value) { return value == 3; }));
      });
    }
  }
}

GS_TEST_ON_EVERY_FAMILY(missing_row, "a gathered row out of range is zeros, whatever row 0's scale", "[grouped]") {
  using enum api::Format;
  Rig rig(device);
  for (const api::Format weights : {bf16, fp8_row, fp8_block, nvfp4}) {
    for (const int64_t m : {8, 400}) {
      GatheredOnes ones(rig, weights, m);
      const float* scales = rig.put(Floats{std::numeric_limits<float>::quiet_NaN(), 1, 2, 4});
      if (weights == fp8_row || weights == fp8_block) {
        ones.args.x_scales = scales;
      } else {
        ones.args.token_scales = scales;
      }
      std::vector<int32_t> x_rows;
      Floats wanted;
      for (int64_t row = 0; row < m; row += 4) {
        x_rows.insert(x_rows.end(), {-1, 2, GatheredOnes::kXRows, 3});
        wanted.insert(wanted.end(), {0, 2 * kSide, 0, 4 * kSide});
      }
      ones.expect(x_rows, wanted);
    }
  }
}

GS_TEST_ON_EVERY_FAMILY(grouped_zero_beta, "a beta of 0 leaves out the experts' bias of NaN", "[grouped]") {
  Rig rig(device);
  constexpr int64_t kRows = 8;
  for (const api::Bias bias : {api::Bias::channel, api::Bias::element}) {
    GatheredOnes ones(rig, api::Format::bf16, kRows);
    ones.product.bias = bias;
    ones.args.bias = rig.filled(kRows * kSide * sizeof(uint16_t), 0xFF);
    ones.args.beta = rig.put(Floats{0});
    ones.expect(std::vector<int32_t>(kRows, 1), Floats(kRows, kSide));
  }
}

}  // namespace gs::test
