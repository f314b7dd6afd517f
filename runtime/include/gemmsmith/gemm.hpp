// The C++ face of gemm.h, which says what each field means.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gemmsmith/gemm.h"
#include "gemmsmith/runner.hpp"

namespace gemmsmith {

enum class Layout { automatic, plain, packed };
enum class Bias { none, channel, token, element };
enum class Nonlinearity { none, gelu, gelu_tanh, relu2, swiglu, geglu, geglu_tanh, silu, relu };
enum class GateOrder { first, last, interleaved };
enum class PackSource { plain, compressed_tensors, gptq, gptq_v2, awq };

struct GemmArgs {
  int64_t m = 0;
  const void* x = nullptr;
  const void* weights = nullptr;
  void* out = nullptr;
  const void* bias = nullptr;
  const void* x_scales = nullptr;
  const void* weight_scales = nullptr;
  const uint8_t* weight_zeros = nullptr;
  const float* alpha = nullptr;
  const float* beta = nullptr;
  const float* channel_scales = nullptr;
  const float* token_scales = nullptr;
  const float* out_scale = nullptr;
  void* out_scales = nullptr;
  int64_t x_stride = 0;
  int64_t weight_stride = 0;
  int64_t out_stride = 0;
  int64_t bias_stride = 0;
  int64_t x_scale_stride = 0;
  int64_t weight_scale_stride = 0;
  int64_t x_batch_stride = 0;
  int64_t weight_batch_stride = 0;
  int64_t out_batch_stride = 0;
  const int32_t* input_order = nullptr;
  int64_t out_scale_stride = 0;

  gemmsmith_gemm_args to_c() const {
    return {sizeof(gemmsmith_gemm_args),
            m,
            x,
            weights,
            out,
            bias,
            x_scales,
            weight_scales,
            weight_zeros,
            alpha,
            beta,
            channel_scales,
            token_scales,
            out_scale,
            out_scales,
            x_stride,
            weight_stride,
            out_stride,
            bias_stride,
            x_scale_stride,
            weight_scale_stride,
            x_batch_stride,
            weight_batch_stride,
            out_batch_stride,
            input_order,
            out_scale_stride};
  }
};

struct PackArgs {
  const void* codes = nullptr;
  const void* scales = nullptr;
  const void* zeros = nullptr;
  const int32_t* group_index = nullptr;
  PackSource source = PackSource::plain;
  Format scale_format = Format::automatic;
  int64_t code_stride = 0;
  int64_t scale_stride = 0;
  int64_t code_batch_stride = 0;
  uint32_t* status = nullptr;
  int32_t* input_order = nullptr;

  gemmsmith_pack_args to_c() const {
    return {sizeof(gemmsmith_pack_args),
            codes,
            scales,
            zeros,
            group_index,
            static_cast<gemmsmith_pack_source>(source),
            static_cast<gemmsmith_format>(scale_format),
            code_stride,
            scale_stride,
            code_batch_stride,
            status,
            input_order};
  }
};

struct UnpackArgs {
  void* weights = nullptr;
  int64_t weight_stride = 0;
  int64_t weight_batch_stride = 0;

  gemmsmith_unpack_args to_c() const {
    return {sizeof(gemmsmith_unpack_args), weights, weight_stride, weight_batch_stride};
  }
};

class GemmOp : public Op {
 public:
  using Op::Op;

  void run(const GemmArgs& args, Workspace workspace = {}, Stream stream = nullptr) const {
    const gemmsmith_gemm_args given = args.to_c();
    detail::check(gemmsmith_gemm_run(get(), &given, workspace.data, workspace.bytes, stream));
  }

  size_t packed_bytes() const {
    size_t bytes = 0;
    detail::check(gemmsmith_packed_bytes(get(), &bytes));
    return bytes;
  }

  void pack(const PackArgs& args, void* packed, Stream stream = nullptr) const {
    const gemmsmith_pack_args given = args.to_c();
    detail::check(gemmsmith_pack(get(), &given, packed, stream));
  }

  void unpack(const void* packed, const UnpackArgs& args, Stream stream = nullptr) const {
    const gemmsmith_unpack_args given = args.to_c();
    detail::check(gemmsmith_unpack(get(), packed, &given, stream));
  }
};

struct Gemm {
  using Op = GemmOp;

  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Format weights = Format::bf16;
  Format activations = Format::automatic;
  Format output = Format::automatic;
  Layout layout = Layout::automatic;
  int64_t group_size = 0;
  bool zero_points = false;
  ScaleLayout weight_scale_layout = ScaleLayout::linear;
  ScaleLayout x_scale_layout = ScaleLayout::linear;
  ScaleLayout out_scale_layout = ScaleLayout::linear;
  Bias bias = Bias::none;
  Format bias_format = Format::automatic;
  Nonlinearity nonlinearity = Nonlinearity::none;
  GateOrder gate_order = GateOrder::first;
  float gate_alpha = 1;
  float gate_beta = 0;
  float limit = 0;
  bool batch_invariant = false;
  bool constant_weights = false;
  int64_t max_m = 0;
  Format scale_format = Format::automatic;
  bool act_order = false;

  gemmsmith_gemm_problem to_c() const {
    return {sizeof(gemmsmith_gemm_problem),
            n,
            k,
            max_m,
            batch,
            static_cast<gemmsmith_format>(weights),
            static_cast<gemmsmith_format>(activations),
            static_cast<gemmsmith_format>(output),
            static_cast<gemmsmith_layout>(layout),
            group_size,
            zero_points ? 1 : 0,
            static_cast<gemmsmith_scale_layout>(weight_scale_layout),
            static_cast<gemmsmith_scale_layout>(x_scale_layout),
            static_cast<gemmsmith_scale_layout>(out_scale_layout),
            static_cast<gemmsmith_bias>(bias),
            static_cast<gemmsmith_format>(bias_format),
            static_cast<gemmsmith_nonlinearity>(nonlinearity),
            static_cast<gemmsmith_gate_order>(gate_order),
            gate_alpha,
            gate_beta,
            limit,
            batch_invariant ? 1 : 0,
            constant_weights ? 1 : 0,
            0,
            static_cast<gemmsmith_format>(scale_format),
            act_order ? 1 : 0};
  }

  gemmsmith_status prepare(gemmsmith_runner* runner, gemmsmith_op** op) const {
    const gemmsmith_gemm_problem given = to_c();
    return gemmsmith_gemm_prepare(runner, &given, op);
  }

  gemmsmith_status supported(const gemmsmith_runner* runner) const {
    const gemmsmith_gemm_problem given = to_c();
    return gemmsmith_gemm_supported(runner, &given);
  }
};

}  // namespace gemmsmith
