/* Embedding permutes: they move runs of columns between row-major tensors, the same way in each of M rows.
 *
 * A backward pass is prepared from the same lists as its forward pass. It reads the gradients of the outputs and
 * writes those of the inputs: repeats are added in FP32 in the order of the list, and unused columns become zero.
 * All lists are in host memory, and are not needed after prepare. */
#ifndef GEMMSMITH_PERMUTE_H
#define GEMMSMITH_PERMUTE_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* FBGEMM's permute_pooled_embs, permute_pooled_embs_split and permute_duplicate_pooled_embs: one input, one output. */
typedef struct gemmsmith_permute_pooled_problem {
  size_t struct_size;
  const int64_t* offsets; /* prefix sums of the features' widths, from 0 */
  size_t offset_count;    /* the features, plus one */
  const int64_t* permute; /* output position i takes feature permute[i]; features may repeat or be left out */
  size_t permute_count;
  int64_t max_m;
  gemmsmith_format format; /* FP32 (default), FP16 or BF16 */
  int32_t backward;
} gemmsmith_permute_pooled_problem;

/* FBGEMM's permute_multi_embedding, for up to 64 inputs and 64 outputs. */
typedef struct gemmsmith_permute_multi_problem {
  size_t struct_size;
  const int32_t* input_widths;
  size_t input_count;
  const int32_t* output_widths;
  size_t output_count;
  /* Six values per segment: input, output, input offset, output offset, length, and one that is ignored (FBGEMM's
   * `next`). Segments that overlap in an output are refused; columns that none covers become zero. */
  const int32_t* segments;
  size_t segment_count;
  int64_t max_m;
  gemmsmith_format format; /* FP32 (default), FP16 or BF16 */
  int32_t backward;
} gemmsmith_permute_multi_problem;

/* The arrays are in host memory, and their pointers are to the runner's device. Sources are the inputs, or the
 * gradients of the outputs when backward. A destination that overlaps another tensor is refused. */
typedef struct gemmsmith_permute_args {
  size_t struct_size;
  int64_t m;
  const void* const* sources;
  size_t source_count;
  void* const* destinations;
  size_t destination_count;
  const int64_t* source_strides; /* one per tensor, in elements; null or 0 means dense */
  const int64_t* destination_strides;
} gemmsmith_permute_args;

/* As gemmsmith_gemm_supported and gemmsmith_gemm_prepare. */
GEMMSMITH_API gemmsmith_status gemmsmith_permute_pooled_supported(const gemmsmith_runner* runner,
                                                                  const gemmsmith_permute_pooled_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_permute_pooled_prepare(gemmsmith_runner* runner,
                                                                const gemmsmith_permute_pooled_problem* problem,
                                                                gemmsmith_op** op);
GEMMSMITH_API gemmsmith_status gemmsmith_permute_multi_supported(const gemmsmith_runner* runner,
                                                                 const gemmsmith_permute_multi_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_permute_multi_prepare(gemmsmith_runner* runner,
                                                               const gemmsmith_permute_multi_problem* problem,
                                                               gemmsmith_op** op);

/* Runs either kind. Never allocates, loads or waits, so a graph can capture it. At M = 0 it does nothing. */
GEMMSMITH_API gemmsmith_status gemmsmith_permute_run(const gemmsmith_op* op, const gemmsmith_permute_args* args,
                                                     void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
