// The table of products: which formats are multiplied by which, and how.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

// How the weights reach the tensor cores.
enum class MainLoop {
  kDirect,    // as they are stored
  kPromoted,  // as they are stored, with each 128 of K summed apart and then added in FP32
  kDecoded,   // packed, and through registers, where a codec gives them the instruction's type
  kWidened,   // as bytes in plain rows, and through registers, where they become 16-bit numbers exactly
};

struct ProductTraits {
  Format weights;
  Format activations;
  Element instruction;  // the tensor cores' operand type. Narrower activations are first widened to it, exactly.
  MainLoop main_loop;
};

// A weight format's first row has its default activations.
// clang-format off
constexpr ProductTraits kProducts[] = {  // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array
    {Format::kBf16,      Format::kBf16,     Element::kBf16, MainLoop::kDirect},
    {Format::kFp16,      Format::kFp16,     Element::kFp16, MainLoop::kDirect},
    {Format::kFp8,       Format::kFp8,      Element::kE4m3, MainLoop::kPromoted},
    {Format::kFp8,       Format::kFp8Row,   Element::kE4m3, MainLoop::kPromoted},
    {Format::kFp8,       Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kFp8,       Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kFp8Row,    Format::kFp8Row,   Element::kE4m3, MainLoop::kPromoted},
    {Format::kFp8Row,    Format::kFp8,      Element::kE4m3, MainLoop::kPromoted},
    {Format::kFp8Row,    Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kFp8Row,    Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kFp8Block,  Format::kFp8Block, Element::kE4m3, MainLoop::kPromoted},
    {Format::kFp8Block,  Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kFp8Block,  Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kMxfp8,     Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kMxfp8,     Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kInt8,      Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kInt8,      Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kInt8,      Format::kInt8,     Element::kInt8, MainLoop::kDirect},
    {Format::kInt8Group, Format::kBf16,     Element::kBf16, MainLoop::kWidened},
    {Format::kInt8Group, Format::kFp16,     Element::kFp16, MainLoop::kWidened},
    {Format::kNvfp4,     Format::kBf16,     Element::kBf16, MainLoop::kDecoded},
    {Format::kNvfp4,     Format::kFp16,     Element::kFp16, MainLoop::kDecoded},
    {Format::kNvfp4,     Format::kFp8,      Element::kBf16, MainLoop::kDecoded},
    {Format::kNvfp4,     Format::kFp8Row,   Element::kBf16, MainLoop::kDecoded},
    {Format::kNvfp4,     Format::kNvfp4,    Element::kBf16, MainLoop::kDecoded},
    {Format::kMxfp4,     Format::kBf16,     Element::kBf16, MainLoop::kDecoded},
    {Format::kMxfp4,     Format::kFp16,     Element::kFp16, MainLoop::kDecoded},
    {Format::kMxfp4,     Format::kFp8,      Element::kE4m3, MainLoop::kDecoded},
    {Format::kMxfp4,     Format::kFp8Row,   Element::kE4m3, MainLoop::kDecoded},
    {Format::kMxfp4,     Format::kNvfp4,    Element::kBf16, MainLoop::kDecoded},
    {Format::kInt4,      Format::kBf16,     Element::kBf16, MainLoop::kDecoded},
    {Format::kInt4,      Format::kFp16,     Element::kFp16, MainLoop::kDecoded},
    {Format::kInt4,      Format::kFp8,      Element::kE4m3, MainLoop::kDecoded},
    {Format::kInt4,      Format::kFp8Row,   Element::kE4m3, MainLoop::kDecoded},
};
// clang-format on

// Null if nothing multiplies the two. As with traits_of, a kernel calls these only while it compiles.
GS_PORTABLE constexpr const ProductTraits* find_product(Format weights, Format activations) {
  for (const ProductTraits& row : kProducts) {
    if (row.weights == weights && row.activations == activations) return &row;
  }
  return nullptr;
}

// Weights that are always decoded are packed by default. BF16 is packed on request, in 12 bits and losslessly.
GS_PORTABLE constexpr bool is_lossless(Format weights, Layout layout) {
  return weights == Format::kBf16 && layout == Layout::kPacked;
}

GS_PORTABLE constexpr MainLoop main_loop_of(const ProductTraits& product, Layout layout) {
  return is_lossless(product.weights, layout) ? MainLoop::kDecoded : product.main_loop;
}

// Where a scale cannot go into the weights exactly, the main loop sums this much of K apart and scales that sum: 128
// bytes of a token, or 32 values if the groups are shorter. 0 for every other product.
GS_PORTABLE constexpr int scaled_k_of(const ProductTraits& product, bool has_short_groups) {
  const FormatTraits& weights = traits_of(product.weights);
  const int length = weights.scaling == Scaling::kGroup && has_short_groups ? 32 : 1024 / bits_of(product.activations);
  if (product.main_loop == MainLoop::kDecoded) return product.instruction == Element::kE4m3 ? length : 0;
  if (product.main_loop != MainLoop::kWidened) return 0;
  if (weights.scaling == Scaling::kMicroBlock) return weights.block;
  return weights.scaling == Scaling::kBlock || weights.scaling == Scaling::kGroup ? length : 0;
}

// The epilogue applies scales by row, so one kernel serves them and a scale for the whole tensor.
GS_PORTABLE constexpr Format kernel_format(Format format) { return format == Format::kFp8Row ? Format::kFp8 : format; }

// Null for a format that weights cannot have.
GS_PORTABLE constexpr const ProductTraits* default_product(Format weights) {
  for (const ProductTraits& row : kProducts) {
    if (row.weights == weights) return &row;
  }
  return nullptr;
}

}  // namespace gs
