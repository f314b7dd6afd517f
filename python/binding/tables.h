// The fields of the C interface's arguments and options that Python may set. Problems go by the library's own table.
#pragma once

#include "fields.h"

namespace binding {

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

GS_FIELDS(gemmsmith_checkpoint_layer,
    GS_FIELD(weights), GS_FIELD(inputs), GS_FIELD(dtype), GS_FIELD(experts))

GS_FIELDS(gemmsmith_gemm_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(weights), GS_FIELD(out), GS_FIELD(bias), GS_FIELD(x_scales),
    GS_FIELD(weight_scales), GS_FIELD(weight_zeros), GS_FIELD(alpha), GS_FIELD(beta), GS_FIELD(channel_scales),
    GS_FIELD(token_scales), GS_FIELD(out_scale), GS_FIELD(out_scales), GS_FIELD(x_stride), GS_FIELD(weight_stride),
    GS_FIELD(out_stride), GS_FIELD(bias_stride), GS_FIELD(x_scale_stride), GS_FIELD(weight_scale_stride),
    GS_FIELD(x_batch_stride), GS_FIELD(weight_batch_stride), GS_FIELD(out_batch_stride), GS_FIELD(input_order),
    GS_FIELD(out_scale_stride))

GS_FIELDS(gemmsmith_pack_args,
    GS_FIELD(codes), GS_FIELD(scales), GS_FIELD(zeros), GS_FIELD(group_index), GS_FIELD(source), GS_FIELD(scale_format),
    GS_FIELD(code_stride), GS_FIELD(scale_stride), GS_FIELD(code_batch_stride), GS_FIELD(input_order))

GS_FIELDS(gemmsmith_unpack_args, GS_FIELD(weights), GS_FIELD(weight_stride), GS_FIELD(weight_batch_stride))

GS_FIELDS(gemmsmith_quantize_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(out), GS_FIELD(scales), GS_FIELD(tensor_scale), GS_FIELD(x_stride),
    GS_FIELD(out_stride), GS_FIELD(scale_stride))

GS_FIELDS(gemmsmith_norm_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(residual), GS_FIELD(weight), GS_FIELD(out), GS_FIELD(residual_out),
    GS_FIELD(scales), GS_FIELD(tensor_scale), GS_FIELD(x_stride), GS_FIELD(residual_stride), GS_FIELD(out_stride),
    GS_FIELD(residual_out_stride), GS_FIELD(scale_stride))

GS_FIELDS(gemmsmith_moe_args,
    GS_FIELD(m), GS_FIELD(x), GS_FIELD(out), GS_FIELD(ids), GS_FIELD(routing_weights), GS_FIELD(logits),
    GS_FIELD(router_bias), GS_FIELD(chosen_ids), GS_FIELD(chosen_weights), GS_FIELD(w1), GS_FIELD(w1_scales),
    GS_FIELD(w1_alpha), GS_FIELD(w1_gate_scales), GS_FIELD(w1_bias), GS_FIELD(w2), GS_FIELD(w2_scales),
    GS_FIELD(w2_alpha), GS_FIELD(w2_bias), GS_FIELD(first_expert), GS_FIELD(x_stride), GS_FIELD(out_stride),
    GS_FIELD(logit_stride), GS_FIELD(status), GS_FIELD(w1_input_order), GS_FIELD(w2_input_order),
    GS_FIELD(router_weights), GS_FIELD(logit_bias))
// clang-format on

#undef GS_FIELDS
#undef GS_FIELD

}  // namespace binding
