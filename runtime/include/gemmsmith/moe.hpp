// The C++ face of moe.h, which says what each field means.
#pragma once

#include <cstdint>

#include "gemmsmith/grouped.hpp"
#include "gemmsmith/moe.h"

namespace gemmsmith {

enum class Router { none, softmax, renormalize, renormalize_naive, deepseek_v3, llama4, top_k };

struct MoeArgs {
  int64_t m = 0;
  const void* x = nullptr;
  void* out = nullptr;
  const int32_t* ids = nullptr;
  const float* routing_weights = nullptr;
  const void* logits = nullptr;
  const float* router_bias = nullptr;
  int32_t* chosen_ids = nullptr;
  float* chosen_weights = nullptr;
  const void* w1 = nullptr;
  const void* w1_scales = nullptr;
  const float* w1_alpha = nullptr;
  const float* w1_gate_scales = nullptr;
  const void* w1_bias = nullptr;
  const void* w2 = nullptr;
  const void* w2_scales = nullptr;
  const float* w2_alpha = nullptr;
  const void* w2_bias = nullptr;
  int64_t first_expert = 0;
  int64_t x_stride = 0;
  int64_t out_stride = 0;
  int64_t logit_stride = 0;
  uint32_t* status = nullptr;
  const int32_t* w1_input_order = nullptr;
  const int32_t* w2_input_order = nullptr;
  const void* router_weights = nullptr;
  const void* logit_bias = nullptr;

  gemmsmith_moe_args to_c() const {
    return {sizeof(gemmsmith_moe_args),
            m,
            x,
            out,
            ids,
            routing_weights,
            logits,
            router_bias,
            chosen_ids,
            chosen_weights,
            w1,
            w1_scales,
            w1_alpha,
            w1_gate_scales,
            w1_bias,
            w2,
            w2_scales,
            w2_alpha,
            w2_bias,
            first_expert,
            x_stride,
            out_stride,
            logit_stride,
            status,
            w1_input_order,
            w2_input_order,
            router_weights,
            logit_bias};
  }
};

class MoeOp : public ExpertsOp {
 public:
  using ExpertsOp::ExpertsOp;

  void run(const MoeArgs& args, Workspace workspace, Stream stream = nullptr) const {
    const gemmsmith_moe_args given = args.to_c();
    detail::check(gemmsmith_moe_run(get(), &given, workspace.data, workspace.bytes, stream));
  }
};

struct Moe {
  using Op = MoeOp;

  int64_t experts = 0;
  int64_t total_experts = 0;
  int64_t top_k = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  Format weights = Format::bf16;
  Format activations = Format::automatic;
  int64_t group_size = 0;
  bool zero_points = false;
  ScaleLayout weight_scale_layout = ScaleLayout::linear;
  bool bias = false;
  Format bias_format = Format::automatic;
  Nonlinearity nonlinearity = Nonlinearity::swiglu;
  GateOrder gate_order = GateOrder::first;
  float gate_alpha = 1;
  float gate_beta = 0;
  float limit = 0;
  bool batch_invariant = false;
  bool constant_weights = false;
  Router router = Router::none;
  Format logit_format = Format::automatic;
  int64_t expert_groups = 0;
  int64_t top_groups = 0;
  float routed_scale = 1;
  bool weight_on_input = false;
  int64_t max_m = 0;
  Layout layout = Layout::automatic;
  Format scale_format = Format::automatic;
  bool act_order = false;
  Format rounding = Format::automatic;
  int64_t shared_experts = 0;
  bool shared_gates = false;
  bool router_product = false;

  gemmsmith_moe_problem to_c() const {
    // In C that value is the default, SwiGLU.
    if (nonlinearity == Nonlinearity::none)
      throw Error(GEMMSMITH_BAD_INPUT, R"("nonlinearity" is "none", but a layer needs one)");
    return {sizeof(gemmsmith_moe_problem),
            experts,
            total_experts,
            top_k,
            hidden,
            intermediate,
            max_m,
            static_cast<gemmsmith_format>(weights),
            static_cast<gemmsmith_format>(activations),
            group_size,
            zero_points ? 1 : 0,
            static_cast<gemmsmith_scale_layout>(weight_scale_layout),
            bias ? 1 : 0,
            static_cast<gemmsmith_format>(bias_format),
            static_cast<gemmsmith_nonlinearity>(nonlinearity),
            static_cast<gemmsmith_gate_order>(gate_order),
            gate_alpha,
            gate_beta,
            limit,
            batch_invariant ? 1 : 0,
            constant_weights ? 1 : 0,
            static_cast<gemmsmith_router>(router),
            static_cast<gemmsmith_format>(logit_format),
            expert_groups,
            top_groups,
            routed_scale,
            weight_on_input ? 1 : 0,
            static_cast<gemmsmith_layout>(layout),
            0,
            static_cast<gemmsmith_format>(scale_format),
            act_order ? 1 : 0,
            static_cast<gemmsmith_format>(rounding),
            0,
            shared_experts,
            shared_gates ? 1 : 0,
            router_product ? 1 : 0};
  }

  gemmsmith_status prepare(gemmsmith_runner* runner, gemmsmith_op** op) const {
    const gemmsmith_moe_problem given = to_c();
    return gemmsmith_moe_prepare(runner, &given, op);
  }

  gemmsmith_status supported(const gemmsmith_runner* runner) const {
    const gemmsmith_moe_problem given = to_c();
    return gemmsmith_moe_supported(runner, &given);
  }
};

}  // namespace gemmsmith
