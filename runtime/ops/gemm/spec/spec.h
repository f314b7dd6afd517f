#pragma once

#include <cstdint>
#include <limits>

#include "runtime/ops/common/formats.h"

namespace gs {

// A dense problem, validated and with every default filled in. gemmsmith/gemm.h says what the fields mean.
struct GemmSpec {
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  Format weights = Format::kBf16;
  Format activations = Format::kBf16;
  Format output = Format::kBf16;
  Layout layout = Layout::kPlain;
  int64_t group_size = 0;  // of weights with groups; -1 for whole rows
  bool zero_points = false;
  ScaleLayout weight_scale_layout = ScaleLayout::kLinear;
  ScaleLayout x_scale_layout = ScaleLayout::kLinear;
  ScaleLayout out_scale_layout = ScaleLayout::kLinear;
  Bias bias = Bias::kNone;
  Format bias_format = Format::kBf16;
  Nonlinearity nonlinearity = Nonlinearity::kNone;
  GateOrder gate_order = GateOrder::kFirst;
  float gate_alpha = 1;
  float gate_beta = 0;
  float limit = std::numeric_limits<float>::infinity();
  bool batch_invariant = false;
  bool constant_weights = false;
  Format scale_format = Format::kBf16;
  bool act_order = false;
  // No field of a problem. The step before has put the columns of x in the order that interleaves_x() asks for.
  bool x_is_interleaved = false;
  // Nor is this. A later step computes the gated channels past the last multiple of 8, so this product may
  // store anything there.
  bool leaves_gate_tail = false;

  int64_t out_width() const { return is_gated(nonlinearity) ? n / 2 : n; }
  const ProductTraits& product() const { return *find_product(weights, activations); }
  MainLoop main_loop() const { return main_loop_of(product(), layout); }
  // Whether the tile kernels want the columns of x in another order.
  bool interleaves_x() const { return weights == Format::kMxfp4 && is_fp8(activations); }
  // Under activations of another format.
  bool has_fp16_scales() const {
    return weights == Format::kInt4 && scale_format == Format::kFp16 && activations != Format::kFp16;
  }
  // The GEMV and the unaligned kernel lack these products.
  bool needs_tile_kernel() const { return main_loop() == MainLoop::kWidened || is_int8(weights) || has_fp16_scales(); }
  bool is_lossless() const { return gs::is_lossless(weights, layout); }
};

// The weights along K that share a scale, or 0 without block scales. For whole rows, K rounded up to a packed block.
int64_t block_length(const GemmSpec& spec);

ScaleShape weight_scale_shape(const GemmSpec& spec);

// What a product reads for each weight.
double bytes_per_weight(const GemmSpec& spec);

}  // namespace gs
