#include "runtime/ops/moe/spec/memory.h"

#include "runtime/ops/gemm/spec/memory.h"

namespace gs {
namespace {

void check_experts_apart(const OverlapCheck& check, const GemmSpec& spec, const GemmOperands& product,
                         const ExpertNames& names) {
  const Epilogue& epilogue = product.epilogue;
  check_weights_apart(check, spec, product.weights, {names.weights, names.scales, "", "", "", ""});
  check.input(names.scales, region_of(epilogue.channel_scales, spec.batch, spec.n));
  check.input(names.alpha, region_of(epilogue.alpha, spec.batch, 1));
  check.input(names.bias, Region::of(epilogue.bias, bits_of(spec.bias_format), spec.n, {spec.batch, spec.n}));
}

}  // namespace

void check_operands_apart(OverlapCheck& check, const GroupedSpec& spec, const GroupedOperands& operands) {
  const GroupedProduct& product = operands.product;
  const int64_t experts = spec.dense.batch;
  check.output("status", Region::array(operands.flags));
  check_operands_apart(check, spec.dense, product.dense,
                       {.x_parts = 1,
                        .x_rows = product.x_rows.count,
                        .bias_rows = product.bias_rows.count,
                        .out_width = spec.out_channels(),
                        .out_scales = experts});
  check.input("counts", Region::array(operands.counts, experts));
  check.input("x_rows", Region::array(product.x_rows.rows, product.dense.m));
  check.input("bias_rows", Region::array(product.bias_rows.rows, product.dense.m));
  check.input("gate_scales", Region::array(product.gate_scales, experts));
}

void check_operands_apart(OverlapCheck& check, const MoeSpec& spec, int64_t m, const MoeOperands& operands) {
  const Traffic& traffic = spec.traffic();
  const RouteArgs& route = operands.route;
  const int64_t slots = m * traffic.top_k;
  const int bits = bits_of(spec.activations());
  check.output("status", Region::array(operands.flags));
  check.output("chosen_ids", Region::array(route.ids, slots));
  check.output("chosen_weights", Region::array(route.weights, slots));
  // Before `out`, which may overlap it: x has been read by the time that anything is written there.
  check.input("x", Region::of(operands.x, bits, spec.hidden(), {m, operands.x_stride}));
  check.output("out", Region::of(operands.out, bits, spec.hidden(), {m, operands.out_stride}));

  check.input("ids", Region::array(operands.slots.ids, slots));
  check.input("routing_weights", Region::array(operands.weights, slots));
  check.input("logits",
              Region::of(route.logits, bits_of(spec.router.logit_format), spec.logit_count(), {m, route.logit_stride}));
  check.input("router_weights",
              Region::array(static_cast<const uint16_t*>(operands.router_weights), spec.logit_count() * spec.hidden()));
  check.input("logit_bias", Region::array(static_cast<const uint16_t*>(operands.logit_bias), spec.logit_count()));
  check.input("router_bias", Region::array(route.bias, spec.routed_experts()));
  check.input("w1_gate_scales", Region::array(operands.first.gate_scales, traffic.experts));
  check.input("w1_input_order", Region::array(operands.first.dense.input_order, traffic.experts * spec.hidden()));
  check.input("w2_input_order",
              Region::array(operands.second.dense.input_order, traffic.experts * spec.intermediate()));
  check_experts_apart(check, spec.first.dense, operands.first.dense, kFirstProductNames);
  check_experts_apart(check, spec.second.dense, operands.second.dense, kSecondProductNames);
}

}  // namespace gs
