/* The grouped product: rows sorted by expert, with no gaps, each multiplied by its own expert's weights.
 *
 * It extends the dense product of gemm.h, whose structs describe all that the experts have in common. The batch is the
 * experts, and M counts the sorted rows of all experts together. For sorted row p of expert e:
 *   out[p] = epilogue(x[x_rows[p]] * weights[e]^T)
 */
#ifndef GEMMSMITH_GROUPED_H
#define GEMMSMITH_GROUPED_H

#include "gemmsmith/gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gemmsmith_grouped_problem {
  size_t struct_size;
  /* `batch` is the number of experts, up to 1024. The output cannot be NVFP4. For a padded K, give the valid one as `k`
   * and the padded one in the strides. */
  const gemmsmith_gemm_problem* product;
  /* Weight rows that are no padding, half of them in each half when gated; default `n`. `out` has only their columns,
   * while scales and a bias keep the padded ones. */
  int64_t valid_n;
  int32_t gather; /* nonzero: each call has `x_rows` */
  int32_t reserved;
} gemmsmith_grouped_problem;

typedef struct gemmsmith_grouped_args {
  size_t struct_size;
  /* `m` is the rows that `out` has room for. Those past the sum of the counts are left alone.
   * One per expert: alpha, out_scale, and FP8's weight_scales.
   * A part per expert: weights, their other scales, channel_scales, and a bias per channel.
   * By row of x: token_scales, and x_scales but for FP8's single one. x and out have no batch stride. */
  const gemmsmith_gemm_args* product;

  /* Rows of each expert; give one of the two. The launches depend on `m` alone, so a graph follows `counts`. */
  const int32_t* counts;      /* on the device; a negative one is 0, and rows past `m` are dropped */
  const int32_t* host_counts; /* read during the call; the same faults are errors */

  /* [M]: the row of x for each sorted row. One out of range reads as zeros, which may meet the scales of row 0. */
  const int32_t* x_rows;
  int64_t x_row_count;      /* with x_rows: the rows that x has */
  const int32_t* bias_rows; /* [M]: the same for a bias per token or element; null means the sorted row */
  int64_t bias_row_count;   /* with bias_rows: the rows that the bias has; one out of range adds nothing */

  const float* gate_scales; /* gated: one per expert, in place of alpha for the gate rows */
  uint32_t* status;         /* optional; receives GEMMSMITH_FLAG_BAD_INDEX for a bad count or row */
} gemmsmith_grouped_args;

/* These three are as their dense namesakes. */
GEMMSMITH_API gemmsmith_status gemmsmith_grouped_supported(const gemmsmith_runner* runner,
                                                           const gemmsmith_grouped_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_grouped_prepare(gemmsmith_runner* runner,
                                                         const gemmsmith_grouped_problem* problem, gemmsmith_op** op);
GEMMSMITH_API gemmsmith_status gemmsmith_grouped_run(const gemmsmith_op* op, const gemmsmith_grouped_args* args,
                                                     void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

/* A grouped product has the first alone; an MoE layer has both. */
typedef enum gemmsmith_expert_matrix { GEMMSMITH_EXPERT_W1 = 0, GEMMSMITH_EXPERT_W2 = 1 } gemmsmith_expert_matrix;

/* As gemmsmith_packed_bytes, for all experts of a grouped product or an MoE layer. */
GEMMSMITH_API gemmsmith_status gemmsmith_experts_packed_bytes(const gemmsmith_op* op, gemmsmith_expert_matrix matrix,
                                                              size_t* bytes);

/* As gemmsmith_pack. `args` holds `count` experts, which become those from `first` on; a count of 0 means all the rest.
 * `packed` is always the start of the whole buffer, so a checkpoint can be packed an expert at a time. */
GEMMSMITH_API gemmsmith_status gemmsmith_experts_pack(const gemmsmith_op* op, gemmsmith_expert_matrix matrix,
                                                      int64_t first, int64_t count, const gemmsmith_pack_args* args,
                                                      void* packed, gemmsmith_stream stream);

/* As gemmsmith_unpack, with `first`, `count` and `packed` as above. */
GEMMSMITH_API gemmsmith_status gemmsmith_experts_unpack(const gemmsmith_op* op, gemmsmith_expert_matrix matrix,
                                                        int64_t first, int64_t count, const void* packed,
                                                        const gemmsmith_unpack_args* args, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
