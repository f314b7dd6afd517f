// How a computed scale is found and applied, wherever activations become FP8 or NVFP4.
#pragma once

#include "kernels/formats/scalar.h"

namespace gs {

constexpr float kLargestFloat = 0x1.FFFFFEp127F;

GS_PORTABLE float larger_if_finite(float peak, float value) {
  return fabsf(value) <= kLargestFloat ? fmaxf(peak, fabsf(value)) : peak;
}

// The floor keeps the reciprocal finite where all values are zero.
GS_PORTABLE float scale_for_peak(Format output, float peak) {
  return fmaxf(peak / (output == Format::kNvfp4 ? kLargestE4m3 * kLargestE2m1 : kLargestE4m3), 0x1p-126F);
}

// E4M3 has no infinity. A finite value keeps its bits, a zero's sign too.
GS_PORTABLE float scaled_or_nan(float value, float inverse) { return fmaf(value, 0, value * inverse); }

GS_PORTABLE uint32_t e4m3_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
#else
  return float_to_e4m3(low) | static_cast<uint32_t>(float_to_e4m3(high)) << 8;
#endif
}

}  // namespace gs
