/* The dense product: out[M,N] = epilogue(x[M,K] * weights[N,K]^T), where M counts tokens.
 *
 * In FP32, with the formats' own scales already inside `sum`:
 *   v   = sum * alpha * channel_scales[n] * token_scales[m] + beta * bias
 *   out = narrow(nonlinearity(v) * out_scale)
 */
#ifndef GEMMSMITH_GEMM_H
#define GEMMSMITH_GEMM_H

#include "gemmsmith/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gemmsmith_layout {
  GEMMSMITH_LAYOUT_DEFAULT = 0, /* packed for 4-bit weights, otherwise plain */
  GEMMSMITH_LAYOUT_PLAIN = 1,   /* row-major, as checkpoints store it; 4-bit codes low nibble first */
  GEMMSMITH_LAYOUT_PACKED = 2   /* written by gemmsmith_pack: 4-bit weights, or BF16 in 12 bits with nothing lost */
} gemmsmith_layout;

typedef enum gemmsmith_bias {
  GEMMSMITH_BIAS_NONE = 0,
  GEMMSMITH_BIAS_CHANNEL = 1, /* [N] */
  GEMMSMITH_BIAS_TOKEN = 2,   /* [M] */
  GEMMSMITH_BIAS_ELEMENT = 3  /* [M,N]; unless gated it may be `out` itself */
} gemmsmith_bias;

/* The gated ones pair the N weight rows and give N / 2 outputs: with g = min(gate, limit),
 * (clamp(up, -limit, limit) + gate_beta) * g * s(gate_alpha * g), where s is the sigmoid or the normal CDF. */
typedef enum gemmsmith_nonlinearity {
  GEMMSMITH_NONLINEARITY_NONE = 0,
  GEMMSMITH_NONLINEARITY_GELU = 1, /* with the exact normal CDF */
  GEMMSMITH_NONLINEARITY_GELU_TANH = 2,
  GEMMSMITH_NONLINEARITY_RELU2 = 3,
  GEMMSMITH_NONLINEARITY_SWIGLU = 4,
  GEMMSMITH_NONLINEARITY_GEGLU = 5,
  GEMMSMITH_NONLINEARITY_GEGLU_TANH = 6,
  GEMMSMITH_NONLINEARITY_SILU = 7,
  GEMMSMITH_NONLINEARITY_RELU = 8
} gemmsmith_nonlinearity;

/* Which weight rows are gates. Channel scales and bias follow the rows. */
typedef enum gemmsmith_gate_order {
  GEMMSMITH_GATE_FIRST = 0,
  GEMMSMITH_GATE_LAST = 1,
  GEMMSMITH_GATE_INTERLEAVED = 2 /* even rows */
} gemmsmith_gate_order;

typedef struct gemmsmith_gemm_problem {
  size_t struct_size;
  int64_t n;
  int64_t k; /* a multiple of 16 for NVFP4, 32 for MXFP4 and MXFP8, and 8 for INT4; 0 leaves the epilogue alone */
  int64_t max_m;
  int64_t batch;                /* independent products; default 1 */
  gemmsmith_format weights;     /* default BF16 */
  gemmsmith_format activations; /* default: as 16-bit and FP8 weights, and BF16 for the others */
  gemmsmith_format output;      /* BF16, FP16, FP32, FP8, FP8_BLOCK or NVFP4; default FP16 for FP16 x, else BF16 */
  gemmsmith_layout layout;
  /* INT4 and INT8_GROUP: 32, a multiple of 64, or -1 for whole rows; default 128. It turns INT8 into INT8_GROUP. */
  int64_t group_size;
  int32_t zero_points; /* INT4: nonzero if the weights have them; otherwise every zero point is 8 */
  gemmsmith_scale_layout weight_scale_layout; /* FP4 and MXFP8 weights, as given to run or to pack */
  gemmsmith_scale_layout x_scale_layout;      /* NVFP4 activations */
  gemmsmith_scale_layout out_scale_layout;    /* NVFP4 output */
  gemmsmith_bias bias;
  gemmsmith_format bias_format; /* BF16, FP16 or FP32; default: the output's if it is one of them, else FP32 */
  gemmsmith_nonlinearity nonlinearity;
  gemmsmith_gate_order gate_order;
  float gate_alpha; /* default 1 */
  float gate_beta;
  float limit;              /* default: no clamp. Ungated, it clamps v to [-limit, limit] before the nonlinearity. */
  int32_t batch_invariant;  /* nonzero: a row's bits depend on neither M nor the other rows */
  int32_t constant_weights; /* nonzero: no kernel in flight writes the weights, so they may be loaded early */
  int32_t reserved;
  gemmsmith_format scale_format; /* of INT4's scales: FP16, or BF16 unless the activations are FP16; default as those */
  int32_t act_order; /* nonzero: the weights' columns are sorted by group, and input_order says how. x has 16 bits. */
} gemmsmith_gemm_problem;

/* Pointers are to the runner's device. A null scale means 1, except those that a format has per row or per block.
 * Strides count elements, and 0 means dense. With a batch, a single float serves all products and every array has one
 * part per product; parts without a batch stride follow each other. A call is refused if an output or the workspace
 * shares a byte with another array, except for a bias that is `out` itself. */
typedef struct gemmsmith_gemm_args {
  size_t struct_size;
  int64_t m;
  const void* x;
  const void* weights;
  void* out;
  const void* bias;

  /* FP8: one float. FP8_ROW and INT8: float[M]. FP8_BLOCK: float[ceil(K/128)][M], tokens contiguous. NVFP4: E4M3 bytes.
   */
  const void* x_scales;
  /* FP8: one float. FP8_ROW and INT8: float[N]. FP8_BLOCK: float[ceil(N/128)][ceil(K/128)]. INT8_GROUP, MXFP8 and plain
   * 4-bit: a row of block scales per weight row. Packed weights hold their own. */
  const void* weight_scales;
  const uint8_t* weight_zeros; /* plain INT4: a byte from 0 to 16 beside each scale */

  const float* alpha;
  const float* beta;           /* at 0 the bias is left out, even if it holds NaN */
  const float* channel_scales; /* [N]; not with FP8, FP8_ROW or INT8 weights, whose weight_scales do this */
  const float* token_scales;   /* [M]; not with FP8, FP8_ROW or INT8 activations, whose x_scales do this */
  const float* out_scale;      /* not with FP8_BLOCK output */
  void* out_scales;            /* FP8_BLOCK and NVFP4 output: receives the block scales, laid out as x_scales */

  int64_t x_stride;
  int64_t weight_stride;
  int64_t out_stride;
  int64_t bias_stride;
  int64_t x_scale_stride;      /* between the rows of FP8_BLOCK or linear scales */
  int64_t weight_scale_stride; /* likewise */
  int64_t x_batch_stride;
  int64_t weight_batch_stride;
  int64_t out_batch_stride;

  const int32_t* input_order; /* act_order: [K]; column k of the weights meets column input_order[k] of x */
  int64_t out_scale_stride;   /* between the rows of FP8_BLOCK out_scales */
} gemmsmith_gemm_args;

/* Whether gemmsmith_gemm_prepare would succeed; if not, gemmsmith_last_error says why. Loads nothing. */
GEMMSMITH_API gemmsmith_status gemmsmith_gemm_supported(const gemmsmith_runner* runner,
                                                        const gemmsmith_gemm_problem* problem);

/* Chooses and loads tactics for every M up to max_m. */
GEMMSMITH_API gemmsmith_status gemmsmith_gemm_prepare(gemmsmith_runner* runner, const gemmsmith_gemm_problem* problem,
                                                      gemmsmith_op** op);

/* Never allocates, loads or waits, so a graph can capture it. At M = 0 it does nothing. */
GEMMSMITH_API gemmsmith_status gemmsmith_gemm_run(const gemmsmith_op* op, const gemmsmith_gemm_args* args,
                                                  void* workspace, size_t workspace_bytes, gemmsmith_stream stream);

/* How a checkpoint stores its weights. All but the first are INT4, with G the group size. */
typedef enum gemmsmith_pack_source {
  GEMMSMITH_PACK_PLAIN = 0, /* as gemmsmith_gemm_args has plain weights: ModelOpt, gpt-oss, compressed-tensors NVFP4 */
  /* weight_packed int32[N][K/8], weight_scale [N][K/G], weight_zero_point int32[ceil(N/8)][K/G] */
  GEMMSMITH_PACK_COMPRESSED_TENSORS = 1,
  /* qweight int32[K/8][N], scales [K/G][N], qzeros int32[K/G][N/8], each word less by 0x11111111 than its zero points
   */
  GEMMSMITH_PACK_GPTQ = 2,
  GEMMSMITH_PACK_GPTQ_V2 = 3, /* the same, with the zero points themselves */
  GEMMSMITH_PACK_AWQ = 4      /* version "gemm": qweight int32[K][N/8], scales [K/G][N], qzeros int32[K/G][N/8] */
} gemmsmith_pack_source;

typedef struct gemmsmith_pack_args {
  size_t struct_size;
  const void* codes; /* or BF16 weights, which need no other array */
  const void* scales;
  /* INT4. A problem without zero points may still pass a checkpoint's, and packing checks that each is 8. */
  const void* zeros;
  const int32_t* group_index; /* INT4: each matrix's g_idx, if it has one; without input_order it must be k / G */
  gemmsmith_pack_source source;
  /* INT4: what `scales` holds, which must be the problem's scale_format. Default: FP16 for GPTQ and AWQ, else that. */
  gemmsmith_format scale_format;
  int64_t code_stride; /* the three strides are for plain sources alone */
  int64_t scale_stride;
  int64_t code_batch_stride;
  /* Null: packing waits, and returns an error for weights that it cannot take exactly. Otherwise it only launches,
   * and sets gemmsmith_device_flag bits in this word on the device. A BF16 matrix that is refused leaves the one that
   * `packed` held as it was. */
  uint32_t* status;
  /* With act_order, to have the columns sorted by group_index: receives int32[K] for gemmsmith_gemm_args. */
  int32_t* input_order;
} gemmsmith_pack_args;

typedef struct gemmsmith_unpack_args {
  size_t struct_size;
  void* weights; /* receives plain BF16 */
  int64_t weight_stride;
  int64_t weight_batch_stride;
} gemmsmith_unpack_args;

/* Packed weights may be stored, and used on any device while this number is the same. The problem must have the same
 * n, k, weights, group_size, zero_points and gate_order, and be gated in both or in neither. INT4 must have the same
 * scale_format, and FP4 must have FP16 activations in both or in neither. */
GEMMSMITH_API int gemmsmith_packed_layout_version(void);

/* The same for packed BF16 weights. */
GEMMSMITH_API int gemmsmith_lossless_layout_version(void);

GEMMSMITH_API gemmsmith_status gemmsmith_packed_bytes(const gemmsmith_op* op, size_t* bytes);

/* `packed` is aligned to 16 bytes. The source is not needed afterwards. */
GEMMSMITH_API gemmsmith_status gemmsmith_pack(const gemmsmith_op* op, const gemmsmith_pack_args* args, void* packed,
                                              gemmsmith_stream stream);

/* Gives back every bit of the BF16 weights that were packed. It only launches. */
GEMMSMITH_API gemmsmith_status gemmsmith_unpack(const gemmsmith_op* op, const void* packed,
                                                const gemmsmith_unpack_args* args, gemmsmith_stream stream);

#ifdef __cplusplus
}
#endif

#endif
