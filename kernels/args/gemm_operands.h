// A dense product's operands, with every default resolved. All backends read these. Strides count elements.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

// A K-major matrix with its block scales. Scales per tensor, token or channel belong to the epilogue instead, so
// `format` is never kFp8Row.
struct Matrix {
  const void* data;
  int64_t row_stride;    // unused when packed
  int64_t batch_stride;  // in bytes when packed
  const void* scales;
  const uint8_t* zeros;  // plain INT4, laid out as the scales; null means 8
  int64_t scale_stride;  // FP8 block activations: between blocks of K. Otherwise between rows, or blocks of rows.
  int64_t scale_batch_stride;
  int64_t group_size;  // values along K that share a scale; for whole rows, K rounded up to 64
  Format format;
  Layout layout;
  ScaleLayout scale_layout;
  int32_t has_zero_points;
  int32_t has_fp16_scales;  // INT4, under activations that are not FP16
};

// FP32 factors, read at [batch * batch_stride + index * step]. Null means 1, and a step of 0 one for all.
struct Factors {
  const float* values;
  int64_t batch_stride;
  int32_t step;
};

// What turns sums into output. Factors and bias are indexed by weight row, also when gated.
struct Epilogue {
  void* out;
  int64_t out_stride;
  int64_t out_batch_stride;
  Factors alpha;  // by batch alone
  Factors channel_scales;
  Factors token_scales;
  const float* beta;
  const float* out_scale;
  const void* bias;  // null for none; read at batch, token and channel times these strides
  int64_t bias_batch_stride;
  int64_t bias_token_stride;
  int32_t bias_channel_stride;
  Format bias_format;
  Format out_format;  // all kernels store BF16, FP16, FP32 and FP8, and some FP8 blocks; a later step makes the rest
  Nonlinearity nonlinearity;
  GateOrder gate_order;
  float gate_alpha;
  float gate_beta;
  float limit;  // infinity for no clamp
};

struct GemmOperands {
  int64_t m;
  int64_t n;  // weight rows: twice the output's width when gated
  int64_t k;
  int64_t batch;
  Matrix x;
  Matrix weights;
  Epilogue epilogue;
  void* out_scales;          // NVFP4 output, or FP8 blocks
  int64_t out_scale_stride;  // FP8 blocks: from the scales of one to those of the next
  ScaleLayout out_scale_layout;
  const int32_t* input_order;  // act-order: for each part, the column of x that meets each column of the weights
};

}  // namespace gs
