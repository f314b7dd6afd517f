// The fields and words of the C interface that Python may set.
#pragma once

#include "fields.h"

namespace binding {

template <>
inline constexpr auto kWords<gemmsmith_format> = words("", "bf16", "fp16", "fp32", "fp8", "fp8_row", "fp8_block",
                                                       "nvfp4", "mxfp4", "int4");
template <>
inline constexpr auto kWords<gemmsmith_scale_layout> = words("linear", "8x4", "128x4");
template <>
inline constexpr auto kWords<gemmsmith_layout> = words("", "plain", "packed");
template <>
inline constexpr auto kWords<gemmsmith_bias> = words("none", "channel", "token", "element");
template <>
inline constexpr auto kWords<gemmsmith_nonlinearity> = words("none", "gelu", "gelu_tanh", "relu2", "swiglu", "geglu",
                                                             "geglu_tanh");
template <>
inline constexpr auto kWords<gemmsmith_gate_order> = words("first", "last", "interleaved");
template <>
inline constexpr auto kWords<gemmsmith_pack_source> = words("plain", "compressed_tensors", "gptq", "gptq_v2", "awq");
template <>
inline constexpr auto kWords<gemmsmith_router> = words("none", "softmax", "renormalize", "renormalize_naive",
                                                       "deepseek_v3", "llama4", "top_k");
template <>
inline constexpr auto kWords<gemmsmith_expert_matrix> = words("w1", "w2");

// clang-format off
#define GS_FIELD(member)           \
  {#member, offsetof(Struct, member), \
   [](std::string_view name, nb::handle given, Struct& filled) { convert(name, given, filled.member); }}

#define GS_FIELDS(Type, ...)                                  \
  template <>                                                 \
  inline std::span<const Field<Type>> fields_of<Type>() {     \
    using Struct = Type;                                      \
    static constexpr Field<Struct> kFields[] = {__VA_ARGS__}; \
    return kFields;                                           \
  }

GS_FIELDS(gemmsmith_runner_options,
    GS_FIELD(device), GS_FIELD(cache), GS_FIELD(registry), GS_FIELD(backend), GS_FIELD(limits), GS_FIELD(misses),
    GS_FIELD(strict), GS_FIELD(no_overlap))

GS_FIELDS(gemmsmith_gemm_problem,
    GS_FIELD(n), GS_FIELD(k), GS_FIELD(max_m), GS_FIELD(batch), GS_FIELD(weights), GS_FIELD(activations),
    GS_FIELD(output), GS_FIELD(layout), GS_FIELD(group_size), GS_FIELD(zero_points), GS_FIELD(weight_scale_layout),
    GS_FIELD(x_scale_layout), GS_FIELD(out_scale_layout), GS_FIELD(bias), GS_FIELD(bias_format), GS_FIELD(nonlinearity),
    GS_FIELD(gate_order), GS_FIELD(gate_alpha), GS_FIELD(gate_beta), GS_FIELD(limit), GS_FIELD(batch_invariant),
    GS_FIELD(constant_weights))

GS_FIELDS(gemmsmith_gemm_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(weights), GS_FIELD(out), GS_FIELD(bias), GS_FIELD(x_scales),
    GS_FIELD(weight_scales), GS_FIELD(weight_zeros), GS_FIELD(alpha), GS_FIELD(beta), GS_FIELD(channel_scales),
    GS_FIELD(token_scales), GS_FIELD(out_scale), GS_FIELD(out_scales), GS_FIELD(x_stride), GS_FIELD(weight_stride),
    GS_FIELD(out_stride), GS_FIELD(bias_stride), GS_FIELD(x_scale_stride), GS_FIELD(weight_scale_stride),
    GS_FIELD(x_batch_stride), GS_FIELD(weight_batch_stride), GS_FIELD(out_batch_stride))

GS_FIELDS(gemmsmith_pack_args,
    GS_FIELD(codes), GS_FIELD(scales), GS_FIELD(zeros), GS_FIELD(group_index), GS_FIELD(source), GS_FIELD(scale_format),
    GS_FIELD(code_stride), GS_FIELD(scale_stride), GS_FIELD(code_batch_stride))

GS_FIELDS(gemmsmith_quantize_problem,
    GS_FIELD(k), GS_FIELD(max_m), GS_FIELD(input), GS_FIELD(output), GS_FIELD(scale_layout), GS_FIELD(dynamic))

GS_FIELDS(gemmsmith_quantize_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(out), GS_FIELD(scales), GS_FIELD(tensor_scale), GS_FIELD(x_stride),
    GS_FIELD(out_stride), GS_FIELD(scale_stride))

GS_FIELDS(gemmsmith_moe_problem,
    GS_FIELD(experts), GS_FIELD(total_experts), GS_FIELD(top_k), GS_FIELD(hidden), GS_FIELD(intermediate),
    GS_FIELD(max_m), GS_FIELD(weights), GS_FIELD(activations), GS_FIELD(group_size), GS_FIELD(zero_points),
    GS_FIELD(weight_scale_layout), GS_FIELD(bias), GS_FIELD(bias_format), GS_FIELD(nonlinearity), GS_FIELD(gate_order),
    GS_FIELD(gate_alpha), GS_FIELD(gate_beta), GS_FIELD(limit), GS_FIELD(batch_invariant), GS_FIELD(constant_weights),
    GS_FIELD(router), GS_FIELD(logit_format), GS_FIELD(expert_groups), GS_FIELD(top_groups), GS_FIELD(routed_scale),
    GS_FIELD(weight_on_input))

GS_FIELDS(gemmsmith_moe_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(out), GS_FIELD(ids), GS_FIELD(routing_weights), GS_FIELD(logits),
    GS_FIELD(router_bias), GS_FIELD(chosen_ids), GS_FIELD(chosen_weights), GS_FIELD(w1), GS_FIELD(w1_scales),
    GS_FIELD(w1_alpha), GS_FIELD(w1_gate_scales), GS_FIELD(w1_bias), GS_FIELD(w2), GS_FIELD(w2_scales),
    GS_FIELD(w2_alpha), GS_FIELD(w2_bias), GS_FIELD(first_expert), GS_FIELD(x_stride), GS_FIELD(out_stride),
    GS_FIELD(logit_stride), GS_FIELD(status))
// clang-format on

#undef GS_FIELDS
#undef GS_FIELD

}  // namespace binding
