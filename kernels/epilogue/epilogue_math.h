// What turns one sum, or a gate's and an up's, into an output: shared by every kernel and the host backend.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/args/packed_layout.h"
#include "kernels/formats/scalar.h"

namespace gs {

GS_PORTABLE float factor_at(const Factors& factors, int64_t batch, int64_t index) {
  return factors.values == nullptr ? 1 : factors.values[batch * factors.batch_stride + index * factors.step];
}

GS_PORTABLE float scalar_or_one(const float* scalar) { return scalar == nullptr ? 1 : *scalar; }

// The tensor cores idle during a gated epilogue, so it has no instructions to spare for subnormals, which vanish
// beside the 1.
GS_PORTABLE float sigmoid(float value) {
#ifdef __CUDACC__
  float power;
  float inverse;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value * -1.44269504F));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + power));
  return inverse;
#else
  return 1 / (1 + expf(-value));
#endif
}

GS_PORTABLE float normal_cdf(float value) { return 0.5F + 0.5F * erff(value * 0.70710678F); }

// (1 + tanh(z)) / 2 is sigmoid(2z).
GS_PORTABLE float tanh_cdf(float value) { return sigmoid(1.59576912F * (value + 0.044715F * value * value * value)); }

// These keep a NaN, where fminf and fmaxf would drop it.
#ifdef __CUDACC__
GS_PORTABLE float at_most(float value, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
}
GS_PORTABLE float at_least(float value, float limit) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
}
#else
GS_PORTABLE float at_most(float value, float limit) { return value > limit ? limit : value; }
GS_PORTABLE float at_least(float value, float limit) { return value < limit ? limit : value; }
#endif
GS_PORTABLE float clamp_to(float value, float limit) { return at_least(at_most(value, limit), -limit); }

// Every nonlinearity is its argument times this.
GS_PORTABLE float gain(Nonlinearity nonlinearity, float value) {
  switch (nonlinearity) {
    case Nonlinearity::kGelu:
    case Nonlinearity::kGeglu: return normal_cdf(value);
    case Nonlinearity::kGeluTanh:
    case Nonlinearity::kGegluTanh: return tanh_cdf(value);
    case Nonlinearity::kSilu:
    case Nonlinearity::kSwiglu: return sigmoid(value);
    case Nonlinearity::kRelu2: return value;
    case Nonlinearity::kRelu:
    case Nonlinearity::kNone: break;
  }
  return 1;
}

GS_PORTABLE float activate(const Epilogue& epilogue, Nonlinearity nonlinearity, float value) {
  value = clamp_to(value, epilogue.limit);
  if (nonlinearity == Nonlinearity::kRelu2 || nonlinearity == Nonlinearity::kRelu) value = at_least(value, 0);
  return value * gain(nonlinearity, value);
}

// `first` and `second` are from the channel's two rows, in the order they have in memory.
GS_PORTABLE float activate_pair(const Epilogue& epilogue, Nonlinearity nonlinearity, float first, float second) {
  const bool gate_is_last = epilogue.gate_order == GateOrder::kLast;
  const float gate = at_most(gate_is_last ? second : first, epilogue.limit);
  const float up = clamp_to(gate_is_last ? first : second, epilogue.limit);
  return (up + epilogue.gate_beta) * gate * gain(nonlinearity, epilogue.gate_alpha * gate);
}

GS_PORTABLE int64_t bias_index(const Epilogue& epilogue, int64_t batch, int64_t token, int64_t row) {
  return batch * epilogue.bias_batch_stride + token * epilogue.bias_token_stride + row * epilogue.bias_channel_stride;
}

// A sum with its scales and bias. `row` is a weight row.
GS_PORTABLE float scale_and_bias(const Epilogue& epilogue, int64_t batch, int64_t token, int64_t row, float sum) {
  const float channel_scale = factor_at(epilogue.alpha, batch, 0) * factor_at(epilogue.channel_scales, batch, row);
  const float value = sum * channel_scale * factor_at(epilogue.token_scales, batch, token);
  if (epilogue.bias == nullptr) return value;
  const float beta = scalar_or_one(epilogue.beta);
  if (beta == 0) return value;  // as in BLAS, the bias may then hold anything
  const float bias = load_as_float(epilogue.bias, epilogue.bias_format, bias_index(epilogue, batch, token, row));
  return fmaf(beta, bias, value);
}

GS_PORTABLE void store_output(const Epilogue& epilogue, int64_t batch, int64_t token, int64_t channel, float value) {
  store_from_float(epilogue.out, epilogue.out_format,
                   batch * epilogue.out_batch_stride + token * epilogue.out_stride + channel,
                   value * scalar_or_one(epilogue.out_scale));
}

// The whole epilogue for one output. `first` is the sum of row rows.row_of(channel, 0); `second`, used only when
// gated, that of rows.row_of(channel, 1).
GS_PORTABLE void finish_output(const Epilogue& epilogue, const RowOrder& rows, int64_t batch, int64_t token,
                               int64_t channel, float first, float second) {
  first = scale_and_bias(epilogue, batch, token, rows.row_of(channel, 0), first);
  if (rows.gated) second = scale_and_bias(epilogue, batch, token, rows.row_of(channel, 1), second);
  store_output(epilogue, batch, token, channel,
               rows.gated ? activate_pair(epilogue, epilogue.nonlinearity, first, second)
                          : activate(epilogue, epilogue.nonlinearity, first));
}

}  // namespace gs
