// Inputs that have broken other libraries' products: tails, alignment, empty work, padding and order of summation.
#include <cmath>
#include <random>

#include "tests/support/rig.h"

namespace gs::test {
namespace {

Bytes random_bytes(size_t count, uint8_t mask, uint8_t set = 0) {
  std::mt19937 random(count);
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = (random() & mask) | set;
  return bytes;
}

// Finite BF16, or FP8, of either sign and a few octaves.
Bytes random_values(size_t count, bool is_fp8) {
  if (is_fp8) return random_bytes(count, 0x9F, 0x20);
  Bytes bytes = random_bytes(2 * count, 0xFF);
  for (size_t high = 1; high < bytes.size(); high += 2) bytes[high] = (bytes[high] & 0x81) | 0x3E;
  return bytes;
}

Floats random_scales(size_t count) {
  Floats scales;
  for (const uint8_t byte : random_bytes(count, 0xFF)) scales.push_back(0.5F + static_cast<float>(byte) / 255);
  return scales;
}

// A problem's random operands for up to kTokens tokens.
struct RandomProduct {
  static constexpr int64_t kTokens = 257;

  api::Gemm problem;
  bool is_fp8 = problem.weights == api::Format::fp8_row || problem.weights == api::Format::fp8_block;
  api::GemmArgs all = {};

  RandomProduct(Rig& rig, const api::Gemm& given) : problem(given) {
    const size_t count = problem.n * problem.k;
    all.x = rig.put(random_values(kTokens * problem.k, is_fp8));
    all.weights = rig.put(random_values(count, is_fp8));
    all.out = rig.filled(kTokens * problem.n * sizeof(float));
    all.bias = rig.put(random_scales(problem.n));
    all.alpha = rig.put(Floats{0.3F});
    if (is_fp8) all.x_scales = all.weight_scales = rig.put(random_scales(kTokens * problem.k));
    if (problem.weights == api::Format::fp8_block) all.x_scale_stride = kTokens;
    if (problem.weights < api::Format::nvfp4) return;
    const Bytes scales =
        problem.weights == api::Format::int4 ? random_values(count, false) : random_bytes(count, 15, 0x30);
    all.weights = rig.packed(problem, {.codes = all.weights, .scales = rig.put(scales)});
  }

  api::GemmArgs last_tokens(int64_t m) const {
    api::GemmArgs args = all;
    args.m = m;
    args.x = static_cast<const uint8_t*>(all.x) + (kTokens - m) * problem.k * (is_fp8 ? 1 : 2);
    if (is_fp8) args.x_scales = static_cast<const float*>(all.x_scales) + (kTokens - m);
    return args;
  }
};

}  // namespace

GS_TEST_ON_EVERY_FAMILY(all_ones, "no tail of K is lost", "[gemm]") {
  Rig rig(device);
  constexpr size_t kRows = 40;
  for (const int64_t k : {1056, 1152, 2176}) {
    const Floats wanted(3 * kRows, static_cast<float>(k));
    const void* bf16 = rig.put(as_bf16(Floats(kRows * k, 1)));
    const void* fp8 = rig.filled(kRows * k, 0x38);
    const void* fp4 = rig.filled(kRows * k, 0x22);
    rig.expect({.n = kRows, .k = k}, {.m = 3, .x = bf16, .weights = bf16}, wanted);
    rig.expect({.n = kRows, .k = k, .weights = api::Format::fp8}, {.m = 3, .x = fp8, .weights = fp8}, wanted);
    api::Gemm nvfp4 = {.n = kRows, .k = k, .weights = api::Format::nvfp4, .activations = api::Format::nvfp4};
    const void* packed = rig.packed(nvfp4, {.codes = fp4, .scales = fp8});
    rig.expect(nvfp4, {.m = 3, .x = fp4, .weights = packed, .x_scales = fp8}, wanted);
    nvfp4.layout = api::Layout::plain;
    rig.expect(nvfp4, {.m = 3, .x = fp4, .weights = fp4, .x_scales = fp8, .weight_scales = fp8}, wanted);
  }
}

GS_TEST_ON_EVERY_FAMILY(misaligned, "an odd K, or a pointer that is off by one element, still gives the right result",
                        "[gemm]") {
  Rig rig(device);
  constexpr size_t kRows = 24;
  const uint16_t* ones = rig.put(as_bf16(Floats(kRows * 4096 + 1, 1)));
  const float* twos = rig.put(Floats(kRows + 1, 2));
  auto* out = reinterpret_cast<float*>(rig.filled((kRows * kRows + 1) * sizeof(float)));
  for (int odd = 0; odd < 5; ++odd) {
    CAPTURE(odd);
    const auto off = [&](int which) { return odd == which ? 1 : 0; };
    const api::Gemm problem = {
        .n = kRows, .k = 4096 - off(0), .output = api::Format::fp32, .bias = api::Bias::channel, .max_m = kRows};
    const api::GemmArgs args = {
        .m = kRows, .x = ones + off(1), .weights = ones + off(2), .out = out + off(3), .bias = twos + off(4)};
    const Floats wanted(kRows * kRows, static_cast<float>(problem.k + 2));
    rig.expect(problem, args, wanted);
    const api::GemmOp op = rig.runner().prepare(problem);
    rig.device().fill(args.out, 0xFF, wanted.size() * sizeof(float), nullptr);
    op.run(args, rig.workspace(op));
    CHECK(difference(rig.get<float>(args.out, wanted.size()), wanted) == "equal");
  }
}

GS_TEST_ON_EVERY_FAMILY(empty_work, "M=0 needs no pointers, and K=0 leaves the epilogue alone", "[gemm]") {
  Rig rig(device);
  for (const auto weights : {api::Format::bf16, api::Format::fp8, api::Format::fp8_block, api::Format::nvfp4}) {
    CHECK_NOTHROW(rig.runner().prepare(api::Gemm{.n = 8, .k = 64, .weights = weights, .max_m = 4}).run({.m = 0}));
    rig.expect(
        {.n = 3, .k = 0, .weights = weights, .bias = api::Bias::channel, .nonlinearity = api::Nonlinearity::relu2},
        {.m = 2, .bias = rig.put(Floats{3, -1, 0.5})}, {9, 0, 0.25, 9, 0, 0.25});
  }
  const api::Gemm mxfp4 = {.n = 3, .k = 0, .weights = api::Format::mxfp4, .max_m = 1};
  rig.expect(mxfp4, {.m = 1, .weights = rig.packed(mxfp4, {})}, {0, 0, 0});
  CHECK_THROWS_WITH(rig.runner().prepare(mxfp4).run({.m = 1, .out = rig.filled(6)}), contains("\"weights\" is null"));
}

GS_TEST_ON_EVERY_FAMILY(accumulating, "an output that is its own bias is added exactly once", "[gemm]") {
  Rig rig(device);
  constexpr size_t kSide = 72;
  const void* ones = rig.put(as_bf16(Floats(kSide * 1280, 1)));
  const float* before = rig.put(Floats(kSide * kSide, 7));
  void* out = rig.filled(kSide * kSide * sizeof(float));
  for (const int64_t m : {5, 72}) {
    rig.for_each_tactic(
        {.n = kSide, .k = 1280, .output = api::Format::fp32, .bias = api::Bias::element},
        {.m = m, .x = ones, .weights = ones, .out = out, .bias = out, .alpha = rig.put(Floats{1.2F})},
        [&](const Rig::Run& run) {
          rig.device().copy(out, before, kSide * kSide * sizeof(float), nullptr);
          run(0xFF);
          const Floats got = rig.get<float>(out, m * kSide);
          CHECK(std::all_of(got.begin(), got.end(), [](float value) { return std::fabs(value - 1543) < 1e-3; }));
        });
  }
}

GS_TEST_ON_EVERY_FAMILY(scaled_first, "a sum past FP16's range is scaled before it is narrowed", "[gemm]") {
  Rig rig(device);
  const void* fours = rig.put(as_halves(api::Format::fp16, Floats(size_t{8} * 8192, 4)));
  void* out = rig.filled(16);
  rig.for_each_tactic({.n = 8, .k = 8192, .weights = api::Format::fp16},
                      {.m = 1, .x = fours, .weights = fours, .out = out, .alpha = rig.put(Floats{0x1p-10})},
                      [&](const Rig::Run& run) {
                        rig.device().fill(out, 0xFF, 16, nullptr);
                        run(0xFF);
                        CHECK(rig.get<uint16_t>(out, 8) == as_halves(api::Format::fp16, Floats(8, 128)));
                      });
}

GS_TEST_ON_EVERY_FAMILY(padding, "what lies in padding and in the workspace changes no bit", "[gemm]") {
  Rig rig(device);
  constexpr int64_t kRows = 5;
  constexpr int64_t kLength = 96;
  constexpr int64_t kStride = 128;
  const Bytes data = random_bytes(kRows * kStride, 0xFF);
  // NVFP4 with padded rows and one tile's height of 8x4 scales, of whose 8 columns 6 are real.
  const auto operand = [&](uint8_t pad) {
    Bytes codes(8 * kStride / 2, pad);
    Bytes scales(64, pad);
    for (int64_t row = 0; row < kRows; ++row) {
      std::copy_n(&data[row * kStride], kLength / 2, &codes[row * kStride / 2]);
      for (int64_t block = 0; block < 6; ++block) scales[block / 4 * 32 + row * 4 + block % 4] = 0x30 + row + block;
    }
    return api::PackArgs{.codes = rig.put(codes), .scales = rig.put(scales), .code_stride = kStride};
  };
  for (const api::Layout layout : {api::Layout::plain, api::Layout::packed}) {
    const api::Gemm problem = {.n = kRows,
                               .k = kLength,
                               .weights = api::Format::nvfp4,
                               .activations = api::Format::nvfp4,
                               .output = api::Format::fp32,
                               .layout = layout,
                               .weight_scale_layout = api::ScaleLayout::tiled_8x4,
                               .x_scale_layout = api::ScaleLayout::tiled_8x4};
    std::vector<Floats> results[2];
    for (const uint8_t pad : {0x00, 0xFF}) {
      const api::PackArgs both = operand(pad);
      api::GemmArgs args = {.m = kRows,
                            .x = both.codes,
                            .out = rig.filled(kRows * kRows * sizeof(float)),
                            .x_scales = both.scales,
                            .x_stride = kStride};
      args.weights = layout == api::Layout::packed ? rig.packed(problem, both) : both.codes;
      args.weight_scales = layout == api::Layout::packed ? nullptr : both.scales;
      args.weight_stride = layout == api::Layout::packed ? 0 : kStride;
      rig.for_each_tactic(problem, args, [&](const Rig::Run& run) {
        run(pad);
        results[pad % 2].push_back(rig.get<float>(args.out, kRows * kRows));
      });
    }
    CHECK(results[0].at(0).at(0) > 0);
    CHECK((results[0] == results[1]));
  }
}

GS_TEST_ON_EVERY_FAMILY(repeats, "a hundred runs give the same bits", "[gemm]") {
  Rig rig(device);
  const RandomProduct product(
      rig, {.n = 64, .k = 4096, .output = api::Format::fp32, .bias = api::Bias::channel, .max_m = 17});
  const api::GemmOp op = rig.runner().prepare(product.problem);
  const api::Workspace workspace = rig.workspace(op);
  Floats first;
  for (int run = 0; run < 100; ++run) {
    op.run(product.last_tokens(17), workspace);
    const Floats got = rig.get<float>(product.all.out, size_t{17} * 64);
    if (run == 0) first = got;
    REQUIRE(difference(got, first) == "equal");
  }
}

GS_TEST_ON_EVERY_FAMILY(invariance, "a batch-invariant row has the same bits at every M and under every tactic",
                        "[gemm]") {
  Rig rig(device);
  using enum api::Format;
  for (const api::Format weights : {bf16, fp8_row, fp8_block, nvfp4, mxfp4, int4}) {
    for (const auto nonlinearity : {api::Nonlinearity::none, api::Nonlinearity::swiglu}) {
      const RandomProduct product(rig, {.n = 64,
                                        .k = 1152,
                                        .weights = weights,
                                        .output = fp32,
                                        .bias = api::Bias::channel,
                                        .nonlinearity = nonlinearity,
                                        .batch_invariant = true});
      const int64_t width = nonlinearity == api::Nonlinearity::none ? 64 : 32;
      Floats alone;
      for (const int64_t m : {1, 17, 257}) {
        float* last_row = static_cast<float*>(product.all.out) + (m - 1) * width;
        rig.for_each_tactic(product.problem, product.last_tokens(m), [&](const Rig::Run& run) {
          rig.device().fill(last_row, 0xFF, width * sizeof(float), nullptr);
          run(0xFF);
          if (alone.empty()) alone = rig.get<float>(last_row, width);
          CHECK(difference(rig.get<float>(last_row, width), alone) == "equal");
        });
      }
    }
  }
}

TEST_CASE("a call that breaks a rule is refused by the argument's name") {
  Rig rig("host");
  const api::GemmOp op = rig.runner().prepare(api::Gemm{.n = 8, .k = 16, .batch = 2, .max_m = 4});
  std::byte* data = rig.filled(4096, 0);
  const api::GemmArgs good = {.m = 4, .x = data, .weights = data, .out = data + 2048};
  const auto run_with = [&](const auto& change) {
    api::GemmArgs args = good;
    change(args);
    op.run(args);
  };
  CHECK_NOTHROW(op.run(good));
  CHECK_THROWS_WITH(run_with([](auto& args) { args.weights = nullptr; }), contains("\"weights\" is null"));
  CHECK_THROWS_WITH(run_with([&](auto& args) { args.x = data + 1; }), contains("\"x\"") && contains("aligned to 2"));
  CHECK_THROWS_WITH(run_with([&](auto& args) { args.out = data; }), contains("in place"));
  const auto with_out_at = [&](int offset, int64_t stride) {
    run_with([&](auto& args) {
      args.weights = data + 1024;
      args.out = data + offset;
      args.x_stride = args.out_stride = stride;
    });
  };
  CHECK_THROWS_WITH(with_out_at(254, 0), contains("\"out\" overlaps \"x\""));
  CHECK_THROWS_WITH(with_out_at(1024 - 126, 0), contains("\"out\" overlaps \"weights\""));
  CHECK_NOTHROW(with_out_at(256, 0));
  CHECK_NOTHROW(with_out_at(32, 24));  // two runs of columns in one buffer
  CHECK_THROWS_WITH(with_out_at(34, 24), contains("in place"));
  const api::GemmOp adding = rig.runner().prepare(api::Gemm{.n = 8, .k = 16, .bias = api::Bias::element, .max_m = 4});
  CHECK_THROWS_WITH(adding.run({.m = 4, .x = data, .weights = data, .out = data + 2048, .bias = data + 2064}),
                    contains("\"out\" overlaps \"bias\""));
  CHECK_THROWS_WITH(run_with([&](auto& args) { args.bias = data; }), contains("without a bias"));
  CHECK_THROWS_WITH(run_with([&](auto& args) { args.x_scales = data; }), contains("x_scales"));
  CHECK_THROWS_WITH(run_with([](auto& args) { args.x_stride = 15; }), contains("\"x_stride\" is 15"));
  CHECK_THROWS_WITH(run_with([](auto& args) { args.x_stride = int64_t{1} << 61; }), contains("overflow"));
  CHECK_THROWS_WITH(run_with([](auto& args) { args.out_batch_stride = 8; }), contains("would overlap"));
}

GS_TEST_ON_EVERY_FAMILY(quantized_block, "quantisation gives the known codes and scales", "[gemm]") {
  Rig rig(device);
  const auto quantize = [&](api::Quantize problem, Floats values, float* tensor_scale) {
    problem.k = 16;
    problem.input = api::Format::fp32;
    problem.max_m = 1;
    values.resize(16);
    const api::QuantizeOp op = rig.runner().prepare(problem);
    std::byte* out = rig.filled(32, 0);
    op.run({.m = 1,
            .x = rig.put(values),
            .out = out,
            .scales = problem.output == api::Format::fp8 ? nullptr : out + 16,
            .tensor_scale = tensor_scale},
           rig.workspace(op));
    const Bytes all = rig.get<uint8_t>(out, 32);
    return std::pair{Bytes(all.begin(), all.begin() + 4), Bytes(all.begin() + 16, all.begin() + 20)};
  };
  using Result = std::pair<Bytes, Bytes>;
  float* scale = rig.put(Floats{0});
  const api::Quantize nvfp4 = {.output = api::Format::nvfp4};
  CHECK(quantize({.output = api::Format::nvfp4, .dynamic = true}, {6, -3, 1, 0.2F}, scale) ==
        Result{{0xD7, 0x02, 0, 0}, {0x7E, 0, 0, 0}});
  CHECK(rig.get<float>(scale, 1)[0] == 1.F / 448);
  CHECK(quantize(nvfp4, {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6}, nullptr) ==
        Result{{0x20, 0x42, 0x64, 0x76}, {0x38, 0, 0, 0}});
  CHECK(quantize(nvfp4, {}, nullptr) == Result{{0, 0, 0, 0}, {0, 0, 0, 0}});
  CHECK(quantize(nvfp4, {1, NAN}, nullptr).second[0] == 0x7F);
  // Neither a NaN nor an infinity reaches the row's scale, which is 2.
  CHECK(quantize({}, {-896, 2, NAN, INFINITY}, nullptr) == Result{{0xFE, 0x38, 0x7F, 0x7F}, {0, 0, 0, 0x40}});
  CHECK(quantize({.output = api::Format::fp8_block}, {}, nullptr) == Result{{0, 0, 0, 0}, {0, 0, 0x80, 0}});
  CHECK(quantize({.output = api::Format::fp8}, {0.5, 1000, -0x1p-10}, rig.put(Floats{0.5})).first ==
        Bytes{0x38, 0x7E, 0x81, 0});
}

GS_TEST_ON_EVERY_FAMILY(quantized_product, "a product reads what quantisation writes", "[gemm]") {
  Rig rig(device);
  constexpr int64_t kTokens = 3;
  constexpr int64_t kLength = 272;
  Floats x;
  for (int64_t token = 0; token < kTokens; ++token)
    x.insert(x.end(), kLength, std::ldexp(21.F, static_cast<int>(token)));
  for (const auto format : {api::Format::fp8, api::Format::fp8_row, api::Format::fp8_block, api::Format::nvfp4}) {
    const bool is_fp4 = format == api::Format::nvfp4;
    const bool per_tensor = is_fp4 || format == api::Format::fp8;
    const auto tiles = is_fp4 ? api::ScaleLayout::tiled_128x4 : api::ScaleLayout::linear;
    const api::QuantizeOp op = rig.runner().prepare(
        api::Quantize{.k = kLength, .output = format, .scale_layout = tiles, .dynamic = per_tensor, .max_m = kTokens});
    const api::QuantizeArgs made = {.m = kTokens,
                                    .x = rig.put(as_bf16(x)),
                                    .out = rig.filled(x.size()),
                                    .scales = format == api::Format::fp8 ? nullptr : rig.filled(4096),
                                    .tensor_scale = per_tensor ? rig.put(Floats{0}) : nullptr};
    op.run(made, rig.workspace(op));
    const void* fp8_ones = rig.filled(kLength, 0x38);
    rig.expect({.n = 1,
                .k = kLength,
                .weights = format,
                .activations = format,
                .layout = api::Layout::plain,
                .x_scale_layout = tiles},
               {.m = kTokens,
                .x = made.out,
                .weights = is_fp4 ? rig.filled(kLength, 0x22) : fp8_ones,
                .x_scales = made.scales != nullptr ? made.scales : made.tensor_scale,
                .weight_scales = is_fp4 ? fp8_ones : rig.put(Floats(3, 1)),
                .alpha = is_fp4 ? made.tensor_scale : nullptr},
               {21 * kLength, 42 * kLength, 84 * kLength});
  }
}

}  // namespace gs::test
