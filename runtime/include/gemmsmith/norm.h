/* The residual add, RMSNorm and quantising between two products, in one launch. In FP32, for each of M rows:
 *   s            = x + residual
 *   residual_out = narrow(s)
 *   out          = s / sqrt(mean(s * s) + epsilon) * weight
 * `out` is then narrowed, or quantised as gemmsmith/quantize.h describes. A row's bits depend on no other row, nor on
 * M. The next kernel may start at once, so a product with constant weights loads them meanwhile.
 */
#ifndef GEMMSMITH_NORM_H
#define GEMMSMITH_NORM_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gemmsmith_norm_problem {
  size_t struct_size;
  int64_t k; /* the width of a row; a multiple of 16 for NVFP4 */
  int64_t max_m;
  gemmsmith_format input;              /* of x, the residual and the weight: BF16 (default) or FP16 */
  gemmsmith_format output;             /* as the input (default), or FP8, FP8_ROW, FP8_BLOCK, INT8 or NVFP4 */
  gemmsmith_scale_layout scale_layout; /* NVFP4 */
  int32_t residual;                    /* nonzero: there is one */
  int32_t unit_offset;                 /* nonzero: the factor is 1 + weight, as in Gemma */
  float epsilon;                       /* default 1e-6 */
} gemmsmith_norm_problem;

/* Strides count elements, and 0 means dense. `residual_out` may be `residual` or x, and a 16-bit `out` the other of
 * them, with the same stride. Any other overlap of an output is refused. */
typedef struct gemmsmith_norm_args {
  size_t struct_size;
  int64_t m;
  const void* x;
  const void* residual;
  const void* weight; /* [K] */
  void* out;
  void* residual_out;
  void* scales;              /* as in gemmsmith_quantize_args */
  const float* tensor_scale; /* likewise, but never computed */
  int64_t x_stride;
  int64_t residual_stride;
  int64_t out_stride;
  int64_t residual_out_stride;
  int64_t scale_stride;
} gemmsmith_norm_args;

/* These three behave as those of gemmsmith/gemm.h. A norm needs no workspace. */
GEMMSMITH_API gemmsmith_status gemmsmith_norm_supported(const gemmsmith_runner* runner,
                                                        const gemmsmith_norm_problem* problem);
GEMMSMITH_API gemmsmith_status gemmsmith_norm_prepare(gemmsmith_runner* runner, const gemmsmith_norm_problem* problem,
                                                      gemmsmith_op** op);
GEMMSMITH_API gemmsmith_status gemmsmith_norm_run(const gemmsmith_op* op, const gemmsmith_norm_args* args,
                                                  void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
