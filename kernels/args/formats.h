// The public enumerations as kernels see them, and the table of number formats. The values are those of
// gemmsmith/runner.h and gemmsmith/gemm.h, and their order means nothing.
#pragma once

#include "kernels/args/portable.h"

namespace gs {

enum class Format : int32_t {
  kBf16 = 1,
  kFp16,
  kFp32,
  kFp8,
  kFp8Row,
  kFp8Block,
  kNvfp4,
  kMxfp4,
  kInt4,
  kInt8,
  kInt8Group,
  kMxfp8
};
enum class ScaleLayout : int32_t { kLinear, k8x4, k128x4 };
enum class Layout : int32_t { kPlain = 1, kPacked };
enum class Bias : int32_t { kNone, kChannel, kToken, kElement };
enum class Nonlinearity : int32_t { kNone, kGelu, kGeluTanh, kRelu2, kSwiglu, kGeglu, kGegluTanh, kSilu, kRelu };
enum class GateOrder : int32_t { kFirst, kLast, kInterleaved };

constexpr uint32_t kFlagBadScale = 1;
constexpr uint32_t kFlagScaleRange = 2;
constexpr uint32_t kFlagBadIndex = 4;
constexpr uint32_t kFlagNotFinite = 8;
constexpr uint32_t kFlagWeightRange = 16;

// How one value is coded.
enum class Element { kBf16, kFp16, kFp32, kE4m3, kE2m1, kUint4, kInt8 };

// Which values share a scale.
enum class Scaling {
  kNone,
  kTensor,
  kRow,         // a token, or an output channel
  kBlock,       // `block` along K; in weights, also as many rows
  kMicroBlock,  // `block` along K, with one-byte scales in any ScaleLayout
  kGroup,       // the problem's group_size along K
};

struct FormatTraits {
  Format format;
  const char* name;
  Element element;
  int bits;
  Scaling scaling;
  int block;
  int scale_bytes;
  int k_multiple;  // that rows must have
};

// A new format is a row here, its products in products.h, a codec in kernels/formats and a decoder in kernels/verify.
// clang-format off
constexpr FormatTraits kFormats[] = {  // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array
    // format            name          element          bits  scaling               block  scale_bytes  k_multiple
    {Format::kBf16,      "bf16",       Element::kBf16,  16,   Scaling::kNone,       0,     0,           1},
    {Format::kFp16,      "fp16",       Element::kFp16,  16,   Scaling::kNone,       0,     0,           1},
    {Format::kFp32,      "fp32",       Element::kFp32,  32,   Scaling::kNone,       0,     0,           1},
    {Format::kFp8,       "fp8",        Element::kE4m3,  8,    Scaling::kTensor,     0,     4,           1},
    {Format::kFp8Row,    "fp8_row",    Element::kE4m3,  8,    Scaling::kRow,        0,     4,           1},
    {Format::kFp8Block,  "fp8_block",  Element::kE4m3,  8,    Scaling::kBlock,      128,   4,           1},
    {Format::kNvfp4,     "nvfp4",      Element::kE2m1,  4,    Scaling::kMicroBlock, 16,    1,           16},
    {Format::kMxfp4,     "mxfp4",      Element::kE2m1,  4,    Scaling::kMicroBlock, 32,    1,           32},
    {Format::kInt4,      "int4",       Element::kUint4, 4,    Scaling::kGroup,      0,     2,           8},
    {Format::kInt8,      "int8",       Element::kInt8,  8,    Scaling::kRow,        0,     4,           1},
    {Format::kInt8Group, "int8_group", Element::kInt8,  8,    Scaling::kGroup,      0,     4,           1},
    {Format::kMxfp8,     "mxfp8",      Element::kE4m3,  8,    Scaling::kMicroBlock, 32,    1,           32},
};
// clang-format on

// Kernels call this only while they compile. At run time they use the tests below, which read no memory.
GS_PORTABLE constexpr const FormatTraits& traits_of(Format format) { return kFormats[static_cast<int>(format) - 1]; }

// The formats whose `trait` has this value, as a bit for each: a test of one costs a kernel two instructions.
template <class Trait>
GS_PORTABLE constexpr uint32_t formats_with(Trait FormatTraits::*trait, Trait value) {
  uint32_t set = 0;
  for (const FormatTraits& row : kFormats) set |= row.*trait == value ? 1U << static_cast<int>(row.format) : 0;
  return set;
}

template <uint32_t kSet>
GS_PORTABLE constexpr bool is_among(Format format) {
  return (kSet >> static_cast<int>(format) & 1) != 0;
}

GS_PORTABLE constexpr bool is_16_bit(Format format) { return is_among<formats_with(&FormatTraits::bits, 16)>(format); }
GS_PORTABLE constexpr bool is_four_bit(Format format) { return is_among<formats_with(&FormatTraits::bits, 4)>(format); }

GS_PORTABLE constexpr bool is_fp8(Format format) {
  return is_among<formats_with(&FormatTraits::element, Element::kE4m3)>(format);
}

GS_PORTABLE constexpr bool is_int8(Format format) {
  return is_among<formats_with(&FormatTraits::element, Element::kInt8)>(format);
}

GS_PORTABLE constexpr int bits_of(Format format) {
  if (is_four_bit(format)) return 4;
  if (is_among<formats_with(&FormatTraits::bits, 8)>(format)) return 8;
  return is_among<formats_with(&FormatTraits::bits, 32)>(format) ? 32 : 16;
}

GS_PORTABLE constexpr bool is_gated(Nonlinearity nonlinearity) {
  return nonlinearity == Nonlinearity::kSwiglu || nonlinearity == Nonlinearity::kGeglu ||
         nonlinearity == Nonlinearity::kGegluTanh;
}

}  // namespace gs
