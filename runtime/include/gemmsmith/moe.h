/* The mixture-of-experts layer: routing, two grouped products and a weighted sum.
 *
 * With e = ids[t][c], over each token's top_k choices c:
 *   h      = nonlinearity(x[t] * w1[e]^T + w1_bias[e])
 *   out[t] = sum of routing_weights[t][c] * (h * w2[e]^T + w2_bias[e])
 * Where the weights meet x and h in 8 bits, the layer quantises both, with scales that it takes from their values.
 */
#ifndef GEMMSMITH_MOE_H
#define GEMMSMITH_MOE_H

#include "gemmsmith/grouped.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How logits become ids and weights. The largest scores are chosen, and a tie goes to the lower id. */
typedef enum gemmsmith_router {
  GEMMSMITH_ROUTER_NONE = 0,              /* the caller gives ids and weights */
  GEMMSMITH_ROUTER_SOFTMAX = 1,           /* softmax over all experts; TensorRT-LLM's Default */
  GEMMSMITH_ROUTER_RENORMALIZE = 2,       /* softmax over the chosen */
  GEMMSMITH_ROUTER_RENORMALIZE_NAIVE = 3, /* softmax over all, divided by the sum of the chosen: the same numbers */
  GEMMSMITH_ROUTER_DEEPSEEK_V3 = 4, /* by sigmoid + bias within the best groups; sigmoids over the sum of the chosen */
  GEMMSMITH_ROUTER_LLAMA4 = 5,      /* the sigmoid of each chosen logit */
  GEMMSMITH_ROUTER_TOP_K = 6        /* the chosen logits themselves */
} gemmsmith_router;

typedef struct gemmsmith_moe_problem {
  size_t struct_size;
  int64_t experts;       /* whose weights are on this device; up to 1024 */
  int64_t total_experts; /* that the router chooses among; default `experts` */
  int64_t top_k;         /* up to 32 */
  int64_t hidden;
  int64_t intermediate;
  int64_t max_m;                /* tokens */
  gemmsmith_format weights;     /* default BF16; packed weights come from gemmsmith_experts_pack */
  gemmsmith_format activations; /* of x and out: BF16 or FP16; default FP16 for FP16 weights, else BF16 */

  /* As in gemmsmith_gemm_problem, except where a comment says otherwise. */
  int64_t group_size;
  int32_t zero_points;
  gemmsmith_scale_layout weight_scale_layout;
  int32_t bias;                        /* nonzero: both products have a bias per expert and channel */
  gemmsmith_format bias_format;        /* default: as the activations */
  gemmsmith_nonlinearity nonlinearity; /* default SwiGLU; a layer always has one */
  gemmsmith_gate_order gate_order;
  float gate_alpha;
  float gate_beta;
  float limit;
  int32_t batch_invariant;
  int32_t constant_weights;

  gemmsmith_router router;
  gemmsmith_format logit_format; /* FP32 (default), BF16 or FP16 */
  int64_t expert_groups;         /* DeepSeek-V3: runs of consecutive experts, up to 32; default 1 */
  int64_t top_groups;            /* DeepSeek-V3: those that a token may use; default all */
  float routed_scale;            /* multiplies the router's weights; default 1 */
  int32_t weight_on_input;       /* nonzero, with top_k 1: the weight scales x instead of the result, as in Llama 4 */
  gemmsmith_layout layout;       /* BF16 weights may be packed, and 4-bit weights always are */
  int32_t reserved;
  gemmsmith_format scale_format; /* as in gemmsmith_gemm_problem */
  int32_t act_order;             /* likewise */
  /* What x and h are rounded to for the products: `activations` for nothing, or FP8_ROW, FP8_BLOCK or INT8. By default
   * FP8 weights meet FP8, and others `activations`. One of the three in `activations` means this, with BF16 x. */
  gemmsmith_format rounding;
  int32_t reserved_2;

  /* With a router. Shared experts are the last ones, and every token's last choices, so `total_experts` and `top_k`
   * count them. Their weight is 1, whatever `routed_scale` is. */
  int64_t shared_experts;
  int32_t shared_gates;   /* nonzero: they have logits too, and their weight is the sigmoid of those */
  int32_t router_product; /* nonzero: the logits are x * router_weights^T + logit_bias, rounded to logit_format */
} gemmsmith_moe_problem;

/* Pointers are to the runner's device. Weights are dense, one expert after another. N1 is twice `intermediate` when the
 * nonlinearity is gated, and otherwise equal to it. */
typedef struct gemmsmith_moe_args {
  size_t struct_size;
  int64_t m;
  const void* x; /* [M][hidden] */
  void* out;     /* [M][hidden]; may be x, but an output that overlaps any other array is refused */

  /* Without a router. An id of -1 adds nothing, whatever its weight; any other outside [0, total_experts) is also
   * flagged. Ids may repeat. */
  const int32_t* ids;           /* [M][top_k] */
  const float* routing_weights; /* [M][top_k]; null means 1 */

  /* With a router. L is total_experts, less the shared ones unless they have gates. */
  const void* logits;       /* [M][L] */
  const float* router_bias; /* DeepSeek-V3: optional, one for each expert that is not shared */
  int32_t* chosen_ids;      /* optional: receives [M][top_k] */
  float* chosen_weights;    /* likewise */

  const void* w1;              /* [experts][N1][hidden] */
  const void* w1_scales;       /* FP8: float[experts]. Other 8-bit weights: as a dense batch has them. */
  const float* w1_alpha;       /* optional, [experts]: multiplies the sums, as NVFP4's global scale does */
  const float* w1_gate_scales; /* optional, [experts]: in place of w1_alpha for the gate rows */
  const void* w1_bias;         /* [experts][N1] */
  const void* w2;              /* [experts][hidden][intermediate] */
  const void* w2_scales;
  const float* w2_alpha;
  const void* w2_bias; /* [experts][hidden] */

  /* The id of this device's first expert. Other devices' experts add nothing here: the caller adds the outputs up. */
  int64_t first_expert;
  int64_t x_stride; /* in elements; 0 means dense */
  int64_t out_stride;
  int64_t logit_stride;
  uint32_t* status; /* optional; receives GEMMSMITH_FLAG_BAD_INDEX for an id out of range */

  const int32_t* w1_input_order; /* act_order: [experts][hidden], as gemmsmith_experts_pack gives it */
  const int32_t* w2_input_order; /* [experts][intermediate] */

  /* With router_product, in place of the logits. Both have the format of x. */
  const void* router_weights; /* [L][hidden] */
  const void* logit_bias;     /* optional, [L] */
} gemmsmith_moe_args;

/* These three are as their dense namesakes. No count returns to the host, so one graph serves every routing. */
GEMMSMITH_API gemmsmith_status gemmsmith_moe_supported(const gemmsmith_runner* runner,
                                                       const gemmsmith_moe_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_moe_prepare(gemmsmith_runner* runner, const gemmsmith_moe_problem* problem,
                                                     gemmsmith_op** op);
GEMMSMITH_API gemmsmith_status gemmsmith_moe_run(const gemmsmith_op* op, const gemmsmith_moe_args* args,
                                                 void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
