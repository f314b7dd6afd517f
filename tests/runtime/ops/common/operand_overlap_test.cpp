// Every array that a call writes, against every other array of that call.
#include <algorithm>
#include <functional>
#include <map>

#include "tests/support/rig.h"

namespace gs::test {
namespace {

struct NamedArray {
  std::string name;
  size_t bytes;
  bool is_written = false;
};

// Where each array of a call lies.
struct Placement {
  std::map<std::string, std::byte*> addresses;

  template <class Type = void>
  Type* at(const std::string& name) const {
    return reinterpret_cast<Type*>(addresses.at(name));
  }
};

// Puts each output right after and right before each other array, which must run, and then 16 bytes into it, which
// must be refused with both names. Sizes are multiples of 16 or single words, so a wrong extent shows either way.
void check_every_pair(Rig& rig, const std::vector<NamedArray>& arrays, const std::function<void(const Placement&)>& run,
                      const std::string& may_share = "") {
  const size_t slot = 3 * (std::ranges::max(arrays, {}, &NamedArray::bytes).bytes / 256 + 1) * 256;
  std::byte* memory = rig.filled(slot * arrays.size(), 0);
  Placement apart;
  for (size_t i = 0; i < arrays.size(); ++i) apart.addresses[arrays[i].name] = memory + i * slot + slot / 3;

  for (const NamedArray& output : arrays) {
    for (const NamedArray& other : arrays) {
      if (!output.is_written || &output == &other) continue;
      CAPTURE(output.name, other.name);
      const auto run_with = [&](const NamedArray& moved, const NamedArray& first, size_t offset) {
        Placement placement = apart;
        placement.addresses[moved.name] = apart.addresses[first.name] + offset;
        rig.device().fill(memory, 0, static_cast<int64_t>(slot * arrays.size()), nullptr);
        run(placement);
      };
      for (const auto& [first, second] : {std::pair(&output, &other), std::pair(&other, &output)}) {
        const size_t end = (first->bytes + 15) / 16 * 16;
        CHECK_NOTHROW(run_with(*second, *first, end));
        if (output.name == "out" && other.name == may_share) continue;
        CHECK_THROWS_WITH(run_with(*second, *first, end - 16),
                          contains('"' + output.name + '"') && contains('"' + other.name + '"'));
      }
    }
  }
}

constexpr size_t kRows = 4;
constexpr size_t kWidth = 256;

}  // namespace

TEST_CASE("a dense batch refuses an output or a workspace that overlaps another array", "[overlap]") {
  Rig rig("host");
  const api::GemmOp op = rig.runner().prepare(api::Gemm{.n = kWidth,
                                                        .k = kWidth,
                                                        .batch = 2,
                                                        .weights = api::Format::fp8_block,
                                                        .output = api::Format::nvfp4,
                                                        .bias = api::Bias::element,
                                                        .max_m = kRows});
  check_every_pair(rig,
                   {{"out", kRows * kWidth, true},
                    {"out_scales", 2 * kRows * kWidth / 16, true},
                    {"workspace", op.workspace_bytes(), true},
                    {"x", 2 * kRows * kWidth},
                    {"x_scales", 2 * kRows * 8},
                    {"weights", 2 * kWidth * kWidth},
                    {"weight_scales", 32},
                    {"bias", 2 * kRows * kWidth * 4},
                    {"channel_scales", 2 * kWidth * 4},
                    {"token_scales", 2 * kRows * 4},
                    {"alpha", 4},
                    {"beta", 4},
                    {"out_scale", 4}},
                   [&](const Placement& given) {
                     op.run({.m = kRows,
                             .x = given.at("x"),
                             .weights = given.at("weights"),
                             .out = given.at("out"),
                             .bias = given.at("bias"),
                             .x_scales = given.at("x_scales"),
                             .weight_scales = given.at("weight_scales"),
                             .alpha = given.at<float>("alpha"),
                             .beta = given.at<float>("beta"),
                             .channel_scales = given.at<float>("channel_scales"),
                             .token_scales = given.at<float>("token_scales"),
                             .out_scale = given.at<float>("out_scale"),
                             .out_scales = given.at("out_scales")},
                            {given.at("workspace"), op.workspace_bytes()});
                   });
}

TEST_CASE("the scales of FP8 blocks are an output like any other", "[overlap]") {
  Rig rig("host");
  const api::GemmOp op =
      rig.runner().prepare(api::Gemm{.n = kWidth, .k = kWidth, .output = api::Format::fp8_block, .max_m = kRows});
  check_every_pair(rig,
                   {{"out", kRows * kWidth, true},
                    {"out_scales", 2 * kRows * 4, true},
                    {"workspace", op.workspace_bytes(), true},
                    {"x", 2 * kRows * kWidth},
                    {"weights", 2 * kWidth * kWidth}},
                   [&](const Placement& given) {
                     op.run({.m = kRows,
                             .x = given.at("x"),
                             .weights = given.at("weights"),
                             .out = given.at("out"),
                             .out_scales = given.at("out_scales")},
                            {given.at("workspace"), op.workspace_bytes()});
                   });
}

TEST_CASE("padded batches are refused where a part of out is another part of x, and run where they interleave",
          "[overlap]") {
  constexpr int64_t kPart = 2 * kRows * kWidth;  // half of it is padding
  Rig rig("host");
  const api::GemmOp op = rig.runner().prepare(api::Gemm{.n = kWidth, .k = kWidth, .batch = 2, .max_m = kRows});
  uint16_t* x = rig.put(as_bf16(Floats(3 * kPart, 1)));
  api::GemmArgs args = {.m = kRows,
                        .x = x,
                        .weights = rig.put(as_bf16(Floats(2 * kWidth * kWidth, 1))),
                        .out = x + kPart,
                        .x_batch_stride = kPart,
                        .out_batch_stride = kPart};
  CHECK_THROWS_WITH(op.run(args), contains(R"("out" overlaps "x")"));

  args.out = x + kPart / 2;
  op.run(args);
  CHECK(rig.get<uint16_t>(x + kPart + kPart / 2, kRows * kWidth) == as_bf16(Floats(kRows * kWidth, kWidth)));
}

TEST_CASE("an MoE layer refuses an output or a workspace that overlaps another array", "[overlap]") {
  constexpr size_t kExperts = 4;
  constexpr size_t kHidden = 16;
  Rig rig("host");
  const std::string source = GENERATE("ids", "logits", "x");
  const bool routes = source != "ids";
  const bool has_product = source == "x";
  const api::MoeOp op = rig.runner().prepare(api::Moe{.experts = kExperts,
                                                      .top_k = 2,
                                                      .hidden = kHidden,
                                                      .intermediate = kHidden,
                                                      .weights = api::Format::fp8_row,
                                                      .bias = true,
                                                      .router = routes ? api::Router::deepseek_v3 : api::Router::none,
                                                      .max_m = kRows,
                                                      .router_product = has_product});
  std::vector<NamedArray> arrays = {{"out", kRows * kHidden * 2, true},
                                    {"status", 4, true},
                                    {"workspace", op.workspace_bytes(), true},
                                    {"x", kRows * kHidden * 2},
                                    {"w1", kExperts * 2 * kHidden * kHidden},
                                    {"w1_scales", kExperts * 2 * kHidden * 4},
                                    {"w1_alpha", kExperts * 4},
                                    {"w1_gate_scales", kExperts * 4},
                                    {"w1_bias", kExperts * 2 * kHidden * 2},
                                    {"w2", kExperts * kHidden * kHidden},
                                    {"w2_scales", kExperts * kHidden * 4},
                                    {"w2_alpha", kExperts * 4},
                                    {"w2_bias", kExperts * kHidden * 2},
                                    {routes ? "chosen_ids" : "ids", kRows * 8, routes},
                                    {routes ? "chosen_weights" : "routing_weights", kRows * 8, routes}};
  if (routes) arrays.push_back({"router_bias", kExperts * 4});
  if (routes && !has_product) arrays.push_back({"logits", kRows * kExperts * 4});
  if (has_product)
    arrays.insert(arrays.end(), {{"router_weights", kExperts * kHidden * 2}, {"logit_bias", kExperts * 2}});
  const auto run = [&](const Placement& given) {
    api::MoeArgs args = {.m = kRows,
                         .x = given.at("x"),
                         .out = given.at("out"),
                         .w1 = given.at("w1"),
                         .w1_scales = given.at("w1_scales"),
                         .w1_alpha = given.at<float>("w1_alpha"),
                         .w1_gate_scales = given.at<float>("w1_gate_scales"),
                         .w1_bias = given.at("w1_bias"),
                         .w2 = given.at("w2"),
                         .w2_scales = given.at("w2_scales"),
                         .w2_alpha = given.at<float>("w2_alpha"),
                         .w2_bias = given.at("w2_bias"),
                         .status = given.at<uint32_t>("status")};
    if (has_product) {
      args.router_weights = given.at("router_weights");
      args.logit_bias = given.at("logit_bias");
    }
    if (routes) {
      if (!has_product) args.logits = given.at("logits");
      args.router_bias = given.at<float>("router_bias");
      args.chosen_ids = given.at<int32_t>("chosen_ids");
      args.chosen_weights = given.at<float>("chosen_weights");
    } else {
      args.ids = given.at<int32_t>("ids");
      args.routing_weights = given.at<float>("routing_weights");
    }
    op.run(args, {given.at("workspace"), op.workspace_bytes()});
  };
  check_every_pair(rig, arrays, run, "x");
}

TEST_CASE("a grouped product refuses an output or a workspace that overlaps another array", "[overlap]") {
  constexpr size_t kExperts = 4;
  constexpr size_t kXRows = 8;
  constexpr size_t kSide = 16;
  Rig rig("host");
  const api::GroupedOp op = rig.runner().prepare(api::Grouped{.product = {.n = kSide,
                                                                          .k = kSide,
                                                                          .batch = kExperts,
                                                                          .weights = api::Format::fp8,
                                                                          .activations = api::Format::fp8_row,
                                                                          .bias = api::Bias::element,
                                                                          .nonlinearity = api::Nonlinearity::swiglu,
                                                                          .max_m = kRows},
                                                              .gather = true});
  check_every_pair(rig,
                   {{"out", kRows * kSide, true},
                    {"status", 4, true},
                    {"workspace", op.workspace_bytes(), true},
                    {"x", kXRows * kSide},
                    {"x_scales", kXRows * 4},
                    {"weights", kExperts * kSide * kSide},
                    {"weight_scales", kExperts * 4},
                    {"bias", 2 * kSide * 2},
                    {"alpha", kExperts * 4},
                    {"out_scale", kExperts * 4},
                    {"gate_scales", kExperts * 4},
                    {"counts", kExperts * 4},
                    {"x_rows", kRows * 4},
                    {"bias_rows", kRows * 4}},
                   [&](const Placement& given) {
                     op.run({.product = {.m = kRows,
                                         .x = given.at("x"),
                                         .weights = given.at("weights"),
                                         .out = given.at("out"),
                                         .bias = given.at("bias"),
                                         .x_scales = given.at("x_scales"),
                                         .weight_scales = given.at("weight_scales"),
                                         .alpha = given.at<float>("alpha"),
                                         .out_scale = given.at<float>("out_scale")},
                             .counts = given.at<int32_t>("counts"),
                             .x_rows = given.at<int32_t>("x_rows"),
                             .x_row_count = kXRows,
                             .bias_rows = given.at<int32_t>("bias_rows"),
                             .bias_row_count = 2,
                             .gate_scales = given.at<float>("gate_scales"),
                             .status = given.at<uint32_t>("status")},
                            {given.at("workspace"), op.workspace_bytes()});
                   });
}

TEST_CASE("quantising refuses an output or a workspace that overlaps another array", "[overlap]") {
  Rig rig("host");
  const api::QuantizeOp op = rig.runner().prepare(api::Quantize{.k = kWidth,
                                                                .output = api::Format::nvfp4,
                                                                .scale_layout = api::ScaleLayout::tiled_8x4,
                                                                .dynamic = true,
                                                                .max_m = kRows});
  check_every_pair(rig,
                   {{"out", kRows * kWidth / 2, true},
                    {"scales", 8 * kWidth / 16, true},
                    {"tensor_scale", 4, true},
                    {"workspace", 64, true},
                    {"x", kRows * kWidth * 2}},
                   [&](const Placement& given) {
                     op.run({.m = kRows,
                             .x = given.at("x"),
                             .out = given.at("out"),
                             .scales = given.at("scales"),
                             .tensor_scale = given.at<float>("tensor_scale")},
                            {given.at("workspace"), 64});
                   });
}

TEST_CASE("the norm refuses an output that overlaps another array", "[overlap]") {
  Rig rig("host");
  const api::NormOp op =
      rig.runner().prepare(api::Norm{.k = 64, .output = api::Format::fp8_row, .residual = true, .max_m = 8});
  const std::vector<NamedArray> arrays = {{"x", 1024},        {"residual", 1024},   {"weight", 128},
                                          {"out", 512, true}, {"scales", 32, true}, {"residual_out", 1024, true}};
  check_every_pair(rig, arrays, [&](const Placement& at) {
    op.run({.m = 8,
            .x = at.at("x"),
            .residual = at.at("residual"),
            .weight = at.at("weight"),
            .out = at.at("out"),
            .residual_out = at.at("residual_out"),
            .scales = at.at("scales")});
  });
}

TEST_CASE("packing refuses to write over its source", "[overlap]") {
  constexpr size_t kChannels = 32;
  Rig rig("host");
  const auto source = GENERATE(api::PackSource::plain, api::PackSource::gptq_v2);
  const api::GemmOp op = rig.runner().prepare(api::Gemm{.n = kChannels,
                                                        .k = kWidth,
                                                        .weights = api::Format::int4,
                                                        .activations = api::Format::fp16,
                                                        .zero_points = true,
                                                        .max_m = 1});
  check_every_pair(rig,
                   {{"packed", op.packed_bytes(), true},
                    {"status", 4, true},
                    {"codes", kChannels * kWidth / 2},
                    {"scales", kChannels * 4},
                    {"zeros", source == api::PackSource::plain ? kChannels * 2 : kChannels},
                    {"group_index", kWidth * 4}},
                   [&](const Placement& given) {
                     op.pack({.codes = given.at("codes"),
                              .scales = given.at("scales"),
                              .zeros = given.at("zeros"),
                              .group_index = given.at<int32_t>("group_index"),
                              .source = source,
                              .status = given.at<uint32_t>("status")},
                             given.at("packed"));
                   });
}

}  // namespace gs::test
