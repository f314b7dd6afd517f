// Barriers among some of a CTA's warps.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

// Barrier 0 is __syncthreads'.
GS_DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts towards named_barrier_sync, and does not wait.
GS_DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// If `condition` holds, one of those two. They are predicated, so that the loop around them stays uniform.
GS_DEVICE void named_barrier_pass(int id, int threads, bool condition, bool waits) {
  asm volatile(
      "{ .reg .pred p, q; setp.ne.s32 p, %2, 0; setp.ne.s32 q, %3, 0;"
      "@p bar.arrive %0, %1; @q bar.sync %0, %1; }" ::"r"(id),
      "r"(threads), "r"(static_cast<int>(condition && !waits)), "r"(static_cast<int>(condition && waits))
      : "memory");
}

GS_DEVICE bool named_barrier_any(int id, int threads, bool vote) {
  int any;
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.s32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(id), "r"(threads), "r"(static_cast<int>(vote))
               : "memory");
  return any != 0;
}

}  // namespace gs::ptx
