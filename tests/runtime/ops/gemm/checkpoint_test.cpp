// Weights as checkpoints store them. The layouts and formulas are written out here apart from the library's.
#include <array>
#include <cmath>
#include <random>

#include "tests/support/rig.h"

namespace gs::test {
namespace {

using Words32 = std::vector<uint32_t>;

float e2m1_value(int code) {
  return std::array{0.F, .5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F}[code & 7] * (code < 8 ? 1 : -1);
}

float e4m3_value(int code) {
  const int exponent = code >> 3 & 15;
  const int fraction = code & 7;
  return std::ldexp(exponent == 0 ? fraction : 8 + fraction, std::max(exponent, 1) - 10) * (code < 128 ? 1 : -1);
}

// The first `tokens` rows of the identity pick out weights: the output is W[n][k] for each k below that.
template <class Weight>
void expect_weights(Rig& rig, const api::Gemm& problem, api::GemmArgs args, int tokens, const Weight& weight) {
  Floats identity(tokens * problem.k);
  Floats wanted;
  for (int k = 0; k < tokens; ++k) {
    identity[k * problem.k + k] = 1;
    for (int n = 0; n < problem.n; ++n) wanted.push_back(weight(n, k));
  }
  args.m = tokens;
  args.x =
      rig.put(as_halves(problem.activations == api::Format::fp16 ? api::Format::fp16 : api::Format::bf16, identity));
  rig.expect(problem, args, wanted);
}

// Both as they are and packed.
template <class Weight>
void expect_fp4_weights(Rig& rig, api::Gemm problem, const Bytes& codes, const Bytes& scales, api::GemmArgs args,
                        int tokens, const Weight& weight) {
  const api::PackArgs source = {.codes = rig.put(codes), .scales = rig.put(scales)};
  args.weights = rig.packed(problem, source);
  expect_weights(rig, problem, args, tokens, weight);
  problem.layout = api::Layout::plain;
  args.weights = source.codes;
  args.weight_scales = source.scales;
  expect_weights(rig, problem, args, tokens, weight);
}

// Seeded INT4 weights, which can be written in each producer's layout.
struct Int4Layer {
  static constexpr int kN = 72;
  static constexpr int kK = 192;

  int group;
  int groups = kK / group;
  Bytes codes = Bytes(size_t{kN} * kK);
  Bytes zeros = Bytes(static_cast<size_t>(kN) * groups);
  Floats scales = Floats(zeros.size());

  explicit Int4Layer(int group_size) : group(group_size) {
    std::mt19937 random(group_size);
    for (uint8_t& code : codes) code = random() % 16;
    for (uint8_t& zero : zeros) zero = random() % 16;
    for (float& scale : scales) scale = static_cast<float>(1 + random() % 63) / 1024;
  }

  float weight(int n, int k) const {
    return static_cast<float>(codes[n * kK + k] - zeros[n * groups + k / group]) * scales[n * groups + k / group];
  }

  api::PackArgs stored_as(Rig& rig, api::PackSource source) const {
    constexpr std::array kAwqNibbleOfRow = {0, 4, 1, 5, 2, 6, 3, 7};
    const bool by_rows = source == api::PackSource::compressed_tensors;
    const bool is_awq = source == api::PackSource::awq;
    Words32 code_words(codes.size() / 8);
    Words32 zero_words(zeros.size() / 8);
    Floats stored_scales(scales.size());
    for (int n = 0; n < kN; ++n) {
      const int row_shift = 4 * (is_awq ? kAwqNibbleOfRow[n % 8] : n % 8);
      for (int k = 0; k < kK; ++k) {
        const int word = is_awq ? k * (kN / 8) + n / 8 : (by_rows ? n * (kK / 8) + k / 8 : k / 8 * kN + n);
        code_words[word] |= uint32_t{codes[n * kK + k]} << (is_awq ? row_shift : 4 * (k % 8));
      }
      for (int g = 0; g < groups; ++g) {
        const uint32_t zero = zeros[n * groups + g];
        zero_words[by_rows ? n / 8 * groups + g : g * (kN / 8) + n / 8] |= zero << row_shift;
        stored_scales[by_rows ? n * groups + g : g * kN + n] = scales[n * groups + g];
      }
    }
    if (source == api::PackSource::gptq) {
      for (uint32_t& word : zero_words) word -= 0x11111111;
    }
    return {.codes = rig.put(code_words),
            .scales = rig.put(as_halves(api::Format::fp16, stored_scales)),
            .zeros = rig.put(zero_words),
            .source = source};
  }

  api::Gemm problem() const {
    return {.n = kN,
            .k = kK,
            .weights = api::Format::int4,
            .activations = api::Format::fp16,
            .group_size = group == kK ? -1 : group,
            .zero_points = true};
  }
};

}  // namespace

GS_TEST_ON_EVERY_FAMILY(fp4_known_answers, "FP4 checkpoints give their known answers", "[gemm]") {
  Rig rig(device);
  const Bytes codes(16, 0xF2);
  const auto alternating = [](float even, float odd) { return [=](int, int k) { return k % 2 == 0 ? even : odd; }; };
  const api::Gemm nvfp4 = {.n = 1, .k = 32, .weights = api::Format::nvfp4};
  // ModelOpt's global scale of 0.25 multiplies; that of compressed-tensors divides.
  expect_fp4_weights(rig, nvfp4, codes, {0x40, 0x40}, {.alpha = rig.put(Floats{0.25})}, 2, alternating(0.5, -3));
  expect_fp4_weights(rig, nvfp4, codes, {0x40, 0x40}, {.alpha = rig.put(Floats{1 / 0.25})}, 2, alternating(8, -48));
  expect_fp4_weights(rig, {.n = 1, .k = 32, .weights = api::Format::mxfp4}, codes, {126}, {}, 2, alternating(0.5, -3));
}

GS_TEST_ON_EVERY_FAMILY(int4_known_answers, "INT4 checkpoints give their known answers", "[gemm]") {
  Rig rig(device);
  api::Gemm problem = {
      .n = 8, .k = 8, .weights = api::Format::int4, .activations = api::Format::fp16, .group_size = -1};
  api::PackArgs source = {.codes = rig.put(Words32(8, 0x76543210)),
                          .scales = rig.put(as_halves(api::Format::fp16, Floats(8, 1))),
                          .source = api::PackSource::compressed_tensors};
  const auto from_minus_eight = [](int, int k) { return static_cast<float>(k - 8); };
  expect_weights(rig, problem, {.weights = rig.packed(problem, source)}, 8, from_minus_eight);

  source.source = api::PackSource::gptq;
  source.zeros = rig.put(Words32{0x77777777});
  expect_weights(rig, problem, {.weights = rig.packed(problem, source)}, 8, from_minus_eight);

  problem.zero_points = true;
  source.source = api::PackSource::awq;
  source.zeros = rig.put(Words32{0});
  expect_weights(rig, problem, {.weights = rig.packed(problem, source)}, 8,
                 [](int n, int) { return Floats{0, 4, 1, 5, 2, 6, 3, 7}[n]; });
}

GS_TEST_ON_EVERY_FAMILY(gptq_borrow, "a GPTQ zero point of 0 borrows from its neighbours alone", "[gemm]") {
  Rig rig(device);
  const api::Gemm problem = {.n = 16,
                             .k = 32,
                             .weights = api::Format::int4,
                             .activations = api::Format::fp16,
                             .group_size = 32,
                             .zero_points = true};
  const Floats zeros = {5, 5, 0, 5, 0, 0, 15, 0, 1, 0, 1, 1, 1, 1, 1, 1};
  const api::PackArgs source = {.codes = rig.put(Words32(64, 0)),
                                .scales = rig.put(as_halves(api::Format::fp16, Floats(16, -1))),
                                .zeros = rig.put(Words32{0x0F005055U - 0x11111111U, 0x11111101U - 0x11111111U}),
                                .source = api::PackSource::gptq};
  expect_weights(rig, problem, {.weights = rig.packed(problem, source)}, 1, [&](int n, int) { return zeros[n]; });
}

GS_TEST_ON_EVERY_FAMILY(gptq_version, "symmetric GPTQ under the other version's name is refused by name", "[gemm]") {
  Rig rig(device);
  const api::Gemm problem = {
      .n = 8, .k = 32, .weights = api::Format::int4, .activations = api::Format::fp16, .group_size = 32};
  api::PackArgs source = {.codes = rig.put(Words32(32, 0)),
                          .scales = rig.put(as_halves(api::Format::fp16, Floats(8, 1))),
                          .zeros = rig.put(Words32{0x88888888}),
                          .source = api::PackSource::gptq};
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("it is v2") && contains("must be gptq_v2"));
  source.source = api::PackSource::gptq_v2;
  CHECK_NOTHROW(rig.packed(problem, source));
  source.zeros = rig.put(Words32{0x77777777});
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("it is v1") && contains("must be gptq;"));
  source.status = rig.put(Words32{0});
  rig.packed(problem, source);
  CHECK(rig.get<uint32_t>(source.status, 1) == Words32{GEMMSMITH_FLAG_BAD_SCALE});
}

GS_TEST_ON_EVERY_FAMILY(int4_layouts, "every producer's INT4 layout gives the same weights", "[gemm]") {
  Rig rig(device);
  for (const int group : {32, 64, Int4Layer::kK}) {
    const Int4Layer layer(group);
    for (const auto source :
         {api::PackSource::compressed_tensors, api::PackSource::gptq, api::PackSource::gptq_v2, api::PackSource::awq}) {
      CAPTURE(group, source);
      expect_weights(rig, layer.problem(), {.weights = rig.packed(layer.problem(), layer.stored_as(rig, source))},
                     Int4Layer::kK, [&](int n, int k) { return layer.weight(n, k); });
    }
  }
}

GS_TEST_ON_EVERY_FAMILY(every_fp4_code, "every FP4 code decodes exactly under every scale", "[gemm]") {
  Rig rig(device);
  const auto check = [&](api::Format weights, api::Format activations, int rows, int scales_per_row, auto scale_value) {
    Bytes codes;
    Bytes scales;
    for (int row = 0; row < rows; ++row) {
      for (int pair = 0; pair < 16; ++pair) codes.push_back((pair % 8) * 0x22 + 0x10);
      scales.insert(scales.end(), scales_per_row, row);
    }
    expect_fp4_weights(rig, {.n = rows, .k = 32, .weights = weights, .activations = activations}, codes, scales, {}, 16,
                       [&](int n, int k) { return e2m1_value(k) * scale_value(n); });
  };
  CHECK(e4m3_value(0x01) == 0x1p-9);
  for (const api::Format activations : {api::Format::bf16, api::Format::fp16}) {
    check(api::Format::nvfp4, activations, 0x7F, 2, e4m3_value);
    // Above 2^125, six times the scale is no FP32 number.
    check(api::Format::mxfp4, activations, 253, 1, [](int byte) { return std::ldexp(1.F, byte - 127); });
  }
}

GS_TEST_ON_EVERY_FAMILY(fused_parts, "each part of a fused layer keeps its own scale", "[gemm]") {
  Rig rig(device);
  const Floats part_scales = {0.3F, 0.7F, 1e-3F};
  Floats by_channel;
  for (const float scale : part_scales) by_channel.insert(by_channel.end(), 24, scale);
  expect_fp4_weights(rig, {.n = 72, .k = 16, .weights = api::Format::nvfp4}, Bytes(size_t{72} * 8, 0x44),
                     Bytes(72, 0x38), {.channel_scales = rig.put(by_channel)}, 1,
                     [&](int n, int) { return 2 * by_channel[n]; });
  // Per-tensor FP8 parts are one matrix with a scale per row. 0x38 is 1.
  const uint8_t* ones = rig.put(Bytes(size_t{72} * 16, 0x38));
  for (float& scale : by_channel) scale *= 16;
  rig.expect(
      {.n = 72, .k = 16, .weights = api::Format::fp8_row, .activations = api::Format::fp8},
      {.m = 1, .x = ones, .weights = ones, .x_scales = rig.put(Floats{0.0625}), .weight_scales = rig.put(by_channel)},
      by_channel);
}

GS_TEST_ON_EVERY_FAMILY(every_fp8_code, "every FP8 code decodes exactly, in each of the three scalings", "[gemm]") {
  Rig rig(device);
  constexpr int kRows = 256;
  constexpr int kLength = 640;
  Bytes weights(size_t{kRows} * kLength);
  Bytes x(size_t{4} * kLength);
  for (int n = 0; n < kRows; ++n)
    std::fill_n(&weights[static_cast<size_t>(n) * kLength], kLength, n % 128 == 127 ? 0 : n);
  for (int token = 0; token < 4; ++token) x[token * kLength + 213 * token] = 0x38;  // in blocks 0, 1, 3 and 4
  api::GemmArgs args = {.m = 4, .x = rig.put(x), .weights = rig.put(weights)};
  const auto check = [&](api::Format format, const Floats& x_scales, const Floats& weight_scales, auto scale_at) {
    Floats wanted;
    for (int i = 0; i < 4 * kRows; ++i) {
      wanted.push_back(e4m3_value(weights[static_cast<size_t>(i % kRows) * kLength]) * scale_at(i / kRows, i % kRows));
    }
    args.x_scales = rig.put(x_scales);
    args.weight_scales = rig.put(weight_scales);
    rig.expect({.n = kRows, .k = kLength, .weights = format}, args, wanted);
  };
  Floats counting(kRows);
  for (int i = 0; i < kRows; ++i) counting[i] = static_cast<float>(i + 1);
  check(api::Format::fp8, {3}, {0.25}, [](int, int) { return 0.75F; });
  check(api::Format::fp8_row, counting, counting, [&](int token, int n) { return counting[token] * counting[n]; });
  // A row of five block scales, dense and at the stride that cuBLASLt needs.
  for (const int stride : {5, 8}) {
    args.weight_scale_stride = stride;
    check(api::Format::fp8_block, counting, counting, [&](int token, int n) {
      const int block = 213 * token / 128;
      return counting[block * 4 + token] * counting[n / 128 * stride + block];
    });
  }
}

GS_TEST_ON_EVERY_FAMILY(packing_refusals, "packing refuses what it cannot take exactly", "[gemm]") {
  Rig rig(device);
  const Int4Layer layer(64);
  api::Gemm problem = layer.problem();
  api::PackArgs source = layer.stored_as(rig, api::PackSource::gptq);
  std::vector<int32_t> order(Int4Layer::kK);
  for (int k = 0; k < Int4Layer::kK; ++k) order[k] = k / 64;
  source.group_index = rig.put(order);
  CHECK_NOTHROW(rig.packed(problem, source));
  problem.zero_points = false;
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("not 8"));
  problem = layer.problem();
  std::swap(order[130], order[2]);
  source.group_index = rig.put(order);
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("desc_act"));
  problem.activations = api::Format::bf16;
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("converting them would round"));

  problem = {.n = 1, .k = 64, .weights = api::Format::mxfp4, .activations = api::Format::fp16};
  source = {.codes = rig.put(Bytes(32, 0x11)), .scales = rig.put(Bytes{127, 90})};
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("use bf16 activations"));
  problem.weights = api::Format::nvfp4;
  source.scales = rig.put(Bytes{0x38, 0x7F, 0x38, 0x38});
  CHECK_THROWS_WITH(rig.packed(problem, source), contains("NaN"));
  source.status = rig.put(Words32{0});
  rig.packed(problem, source);
  CHECK(rig.get<uint32_t>(source.status, 1) == Words32{GEMMSMITH_FLAG_BAD_SCALE});
}

}  // namespace gs::test
