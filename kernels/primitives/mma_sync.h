// mma.sync, one warp's matrix instruction: 16 rows by 8 columns by 16 of K, summed in FP32. Side A and the accumulators
// lie in the same registers as a warp's part of a wgmma.
#pragma once

#include "kernels/args/formats.h"

namespace gs::ptx {

// Loads four 8 x 8 fragments of 16-bit values. Lane l gives the address of row l % 8 of fragment l / 8.
GS_DEVICE void ldmatrix(uint32_t from, uint32_t (&to)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

GS_DEVICE uint32_t movmatrix_transpose(uint32_t fragment) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(fragment));
  return fragment;
}

#define GS_MMA_SYNC(type)                                          \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <Format kType>
GS_DEVICE void mma_sync(float* sums, const uint32_t (&a)[4], const uint32_t* b) {
  if constexpr (kType == Format::kBf16) {
    GS_MMA_SYNC("bf16");
  } else if constexpr (kType == Format::kFp16) {
    GS_MMA_SYNC("f16");
  } else {
    // 32 of K. The floats hold the bits of integer sums.
    int32_t whole[4] = {__float_as_int(sums[0]), __float_as_int(sums[1]), __float_as_int(sums[2]),
                        __float_as_int(sums[3])};
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(whole[0]), "+r"(whole[1]), "+r"(whole[2]), "+r"(whole[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    for (int i = 0; i < 4; ++i) sums[i] = __int_as_float(whole[i]);
  }
}

#undef GS_MMA_SYNC

#if __CUDA_ARCH__ >= 890
// 32 of K, in registers that hold the same bytes of each row as for 16 bits.
GS_DEVICE void mma_sync_e4m3(float* sums, const uint32_t (&a)[4], const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

}  // namespace gs::ptx
