#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/moe/spec/operands.h"

namespace gs {
namespace {

using ExpertPointers = ExpertArguments<const void*, const float*>;

Matrix resolved_experts(const GemmSpec& spec, const ExpertPointers& given, const ExpertNames& names) {
  if (has_epilogue_scales(spec.weights)) check_pointer(names.scales, given.scales, sizeof(float));
  Matrix weights = {};
  weights.data = given.weights;
  weights.scales = given.scales;
  if (spec.layout == Layout::kPlain) return plain_weights(spec, weights, {names.weights, names.scales, "", "", "", ""});
  check_unused(names.scales, given.scales != nullptr, "packed weights hold their own");
  check_pointer(names.weights, given.weights, 16);
  return packed_weights(spec, given.weights);
}

GroupedProduct resolved_product(const GemmSpec& spec, const ExpertPointers& given, const ExpertNames& names) {
  GroupedProduct product = {};
  product.dense.n = spec.n;
  product.dense.k = spec.k;
  product.dense.batch = spec.batch;
  product.dense.weights = resolved_experts(spec, given, names);
  product.out_channels = spec.out_width();

  check_optional_pointer(names.alpha, given.alpha, sizeof(float));
  if (spec.bias != Bias::kNone) check_pointer(names.bias, given.bias, bits_of(spec.bias_format) / 8);
  check_unused(names.bias, given.bias != nullptr && spec.bias == Bias::kNone, "the layer was prepared without a bias");
  Epilogue& epilogue = product.dense.epilogue = bare_epilogue(spec);
  epilogue.alpha = {given.alpha, 1, 0};
  const auto* scales = static_cast<const float*>(given.scales);
  const Scaling scaling = traits_of(spec.weights).scaling;
  if (scaling == Scaling::kTensor) epilogue.channel_scales = {scales, 1, 0};
  if (scaling == Scaling::kRow) epilogue.channel_scales = {scales, spec.n, 1};
  epilogue.bias = given.bias;
  epilogue.bias_batch_stride = spec.n;
  epilogue.bias_channel_stride = 1;
  return product;
}

int64_t resolved_stride(const char* name, int64_t given, int64_t m, int64_t columns, Format format) {
  return resolve_strides({name, "m", {given, 0}, 1, m, columns, bits_of(format)}).row;
}

void check_given_routing(const gemmsmith_moe_args& args) {
  constexpr const char* kNoRouter = "the layer was prepared without a router";
  check_unused("logits", args.logits != nullptr, kNoRouter);
  check_unused("logit_stride", args.logit_stride != 0, kNoRouter);
  check_unused("router_bias", args.router_bias != nullptr, kNoRouter);
  check_unused("chosen_ids", args.chosen_ids != nullptr, kNoRouter);
  check_unused("chosen_weights", args.chosen_weights != nullptr, kNoRouter);
  check_pointer("ids", args.ids, sizeof(int32_t));
  check_optional_pointer("routing_weights", args.routing_weights, sizeof(float));
}

void check_logit_source(const MoeSpec& spec, const gemmsmith_moe_args& args) {
  if (spec.router.has_product) {
    constexpr const char* kHasProduct = "the layer was prepared with router_product, which makes the logits from x";
    check_unused("logits", args.logits != nullptr, kHasProduct);
    check_unused("logit_stride", args.logit_stride != 0, kHasProduct);
    check_pointer("router_weights", args.router_weights, sizeof(uint16_t));
    check_optional_pointer("logit_bias", args.logit_bias, sizeof(uint16_t));
    return;
  }
  constexpr const char* kNoProduct = "the layer was prepared without router_product";
  check_unused("router_weights", args.router_weights != nullptr, kNoProduct);
  check_unused("logit_bias", args.logit_bias != nullptr, kNoProduct);
  if (spec.routes()) check_pointer("logits", args.logits, bits_of(spec.router.logit_format) / 8);
}

RouteArgs resolved_router(const MoeSpec& spec, const gemmsmith_moe_args& args) {
  constexpr const char* kHasRouter = "the layer was prepared with a router, which makes them from \"logits\"";
  const RouterSpec& router = spec.router;
  check_unused("ids", args.ids != nullptr, kHasRouter);
  check_unused("routing_weights", args.routing_weights != nullptr, kHasRouter);
  check_unused("router_bias", args.router_bias != nullptr && router.method != Router::kDeepseekV3,
               "only the deepseek_v3 router has one");
  check_optional_pointer("router_bias", args.router_bias, sizeof(float));
  check_optional_pointer("chosen_ids", args.chosen_ids, sizeof(int32_t));
  check_optional_pointer("chosen_weights", args.chosen_weights, sizeof(float));
  return {.logits = args.logits,
          .bias = args.router_bias,
          .ids = args.chosen_ids,
          .weights = args.chosen_weights,
          .logit_stride =
              resolved_stride("logit_stride", args.logit_stride, args.m, spec.logit_count(), router.logit_format),
          .logit_format = router.logit_format,
          .router = router.method,
          .tokens = static_cast<int32_t>(args.m),
          .experts = static_cast<int32_t>(spec.routed_experts()),
          .top_k = static_cast<int32_t>(spec.routed_choices()),
          .groups = static_cast<int32_t>(router.groups),
          .top_groups = static_cast<int32_t>(router.top_groups),
          .scale = router.scale,
          .shared = static_cast<int32_t>(router.shared),
          .has_shared_gates = router.has_shared_gates};
}

}  // namespace

MoeOperands moe_operands(const MoeSpec& spec, const gemmsmith_moe_args& args) {
  const Traffic& traffic = spec.traffic();
  check_pointer("x", args.x, sizeof(uint16_t));
  check_pointer("out", args.out, sizeof(uint16_t));
  check_optional_pointer("status", args.status, sizeof(uint32_t));
  check_optional_pointer("w1_gate_scales", args.w1_gate_scales, sizeof(float));
  check_unused("w1_gate_scales", args.w1_gate_scales != nullptr && !is_gated(spec.first.dense.nonlinearity),
               "the nonlinearity has no gate");
  if (args.first_expert < 0 || args.first_expert > traffic.total - traffic.experts) {
    bad_input("\"first_expert\" is {}, but {} experts of {} start from 0 to {}", args.first_expert, traffic.experts,
              traffic.total, traffic.total - traffic.experts);
  }
  if (!spec.routes()) check_given_routing(args);
  check_logit_source(spec, args);
  MoeOperands operands = {
      .x = args.x,
      .x_stride = resolved_stride("x_stride", args.x_stride, args.m, spec.hidden(), spec.activations()),
      .out = args.out,
      .out_stride = resolved_stride("out_stride", args.out_stride, args.m, spec.hidden(), spec.activations()),
      .router_weights = args.router_weights,
      .logit_bias = args.logit_bias,
      .route = spec.routes() ? resolved_router(spec, args) : RouteArgs{},
      .slots = {args.ids, static_cast<int32_t>(args.first_expert), static_cast<int32_t>(traffic.experts),
                static_cast<int32_t>(traffic.total)},
      .weights = args.routing_weights,
      .first = resolved_product(spec.first.dense, {args.w1, args.w1_scales, args.w1_alpha, args.w1_bias},
                                kFirstProductNames),
      .second = resolved_product(spec.second.dense, {args.w2, args.w2_scales, args.w2_alpha, args.w2_bias},
                                 kSecondProductNames),
      .flags = args.status};
  operands.first.dense.input_order = checked_input_order(spec.first.dense, "w1_input_order", args.w1_input_order);
  operands.second.dense.input_order = checked_input_order(spec.second.dense, "w2_input_order", args.w2_input_order);
  operands.first.gate_scales = args.w1_gate_scales;
  return operands;
}

}  // namespace gs
