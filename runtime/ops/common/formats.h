// What the host asks of the tables of formats and products.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/args/products.h"

namespace gs {

// BF16, FP16 or FP32.
constexpr bool is_unscaled(Format format) { return traits_of(format).scaling == Scaling::kNone; }

// Its scales do not vary along K, so the epilogue applies them.
constexpr bool has_epilogue_scales(Format format) {
  return traits_of(format).scaling == Scaling::kTensor || traits_of(format).scaling == Scaling::kRow;
}

// Its scales vary along K, so the main loop applies them.
constexpr bool has_block_scales(Format format) { return !is_unscaled(format) && !has_epilogue_scales(format); }

constexpr bool has_scale_layouts(Format format) { return traits_of(format).scaling == Scaling::kMicroBlock; }
constexpr bool has_groups(Format format) { return traits_of(format).scaling == Scaling::kGroup; }

// Whether the product can run on a BF16 copy of its narrow activations, which holds them exactly.
constexpr bool widens_activations(const ProductTraits& product) {
  return product.main_loop == MainLoop::kDecoded && !is_16_bit(product.activations);
}

constexpr bool varies_by_token(Bias bias) { return bias == Bias::kToken || bias == Bias::kElement; }

// The tensor cores' rate, against that for 16 bits.
constexpr double rate_factor(const ProductTraits& product) {
  return product.instruction == Element::kE4m3 || product.instruction == Element::kInt8 ? 2 : 1;
}

// Up to this many tokens, a product on 16-bit activations may beat quantising them first. Engines time both.
constexpr int64_t most_unrounded_tokens(Format weights) { return is_four_bit(weights) ? 256 : 64; }

// What a value takes in memory with its part of the block scales. FP8's scales are too few to count.
double bytes_per_value(Format format, int64_t group_size = 0, bool zero_points = false);

// Of one matrix's block scales, as they lie in memory if they are linear.
struct ScaleShape {
  int64_t rows;
  int64_t columns;
};

ScaleShape activation_scale_shape(Format activations, int64_t m, int64_t k);

// Lists for help and messages, such as "bf16 or fp16".
std::string weight_format_names();
std::string activation_format_names(Format weights);
std::string format_names_where(bool (*test)(Format));

// Each throws unsupported, with the nearest that is supported.
void check_weight_format(Format weights);
void check_product(Format weights, Format activations);
// `what` has this format, such as "a bias in".
void check_unscaled(std::string_view what, Format format);
// `name` is the field that gives the length of a row in this format.
void check_row_length(std::string_view name, int64_t length, Format format, std::string_view role = "weights");

}  // namespace gs
