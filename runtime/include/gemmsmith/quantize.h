/* Quantises activations x[M,K] to what a product with 8-bit or FP4 activations reads. x times the FP32 reciprocal of
 * its FP32 scale is rounded to nearest, ties to even, and saturates. Below, "peak" is the largest finite magnitude, and
 * a computed FP32 scale is at least 2^-126.
 *
 *   output     x is about                     computed scales
 *   FP8        code * tensor_scale            if dynamic, tensor_scale = peak / 448
 *   FP8_ROW    code * scales[m]               peak of the row / 448
 *   FP8_BLOCK  code * scales[k / 128][m]      peak of the block / 448
 *   INT8       code * scales[m]               peak of the row / 127, or a given tensor_scale
 *   NVFP4      code * scale * tensor_scale    E4M3(peak of 16 / tensor_scale / 6);
 *                                             if dynamic, tensor_scale = peak / 2688
 *
 * A NaN stays one: in FP8 as its code, in INT8 and NVFP4 as its scale. An infinity becomes a NaN, except in FP8 and
 * INT8 under a given tensor_scale, where it saturates like any other value out of range.
 */
#ifndef GEMMSMITH_QUANTIZE_H
#define GEMMSMITH_QUANTIZE_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gemmsmith_quantize_problem {
  size_t struct_size;
  int64_t k; /* a multiple of 16 for NVFP4 */
  int64_t max_m;
  gemmsmith_format input;              /* BF16 (default), FP16 or FP32 */
  gemmsmith_format output;             /* FP8, FP8_ROW (default), FP8_BLOCK, INT8 or NVFP4 */
  gemmsmith_scale_layout scale_layout; /* NVFP4; the padding of tiled scales is written as zeros */
  int32_t dynamic;                     /* FP8 and NVFP4: nonzero to compute tensor_scale rather than read it */
} gemmsmith_quantize_problem;

/* Strides count elements, and 0 means dense. */
typedef struct gemmsmith_quantize_args {
  size_t struct_size;
  int64_t m;
  const void* x;
  void* out;
  void* scales; /* all but FP8: receives what gemmsmith_gemm_args takes as x_scales */
  /* FP8: the product's x_scales. NVFP4: a factor of its alpha. Written if dynamic; otherwise read, and null means 1.
   * INT8: optional, a static scale for every row. */
  float* tensor_scale;
  int64_t x_stride;
  int64_t out_stride;
  int64_t scale_stride; /* between the rows of FP8_BLOCK or linear scales */
} gemmsmith_quantize_args;

/* These three behave as those of gemmsmith/gemm.h. */
GEMMSMITH_API gemmsmith_status gemmsmith_quantize_supported(const gemmsmith_runner* runner,
                                                            const gemmsmith_quantize_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_quantize_prepare(gemmsmith_runner* runner,
                                                          const gemmsmith_quantize_problem* problem, gemmsmith_op** op);
GEMMSMITH_API gemmsmith_status gemmsmith_quantize_run(const gemmsmith_op* op, const gemmsmith_quantize_args* args,
                                                      void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
