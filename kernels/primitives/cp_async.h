// cp.async: a thread's own copies from global to shared memory.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

// For zeros, `from` is not read.
GS_DEVICE void cp_async_16_or_zero(uint32_t to, const void* from, bool is_zero) {
  asm volatile(
      "{ .reg .pred zero; setp.ne.s32 zero, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zero; }" ::"r"(to),
      "l"(from), "r"(static_cast<int>(is_zero))
      : "memory");
}

GS_DEVICE void cp_async_4(uint32_t to, const void* from, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::"r"(to),
               "l"(from), "r"(static_cast<int>(condition))
               : "memory");
}

GS_DEVICE void cp_async_4_or_zero(uint32_t to, const void* from, bool condition, bool is_zero) {
  asm volatile(
      "{ .reg .pred p, zero; setp.ne.s32 p, %2, 0; setp.ne.s32 zero, %3, 0;"
      "@p cp.async.ca.shared.global [%0], [%1], 4, zero; }" ::"r"(to),
      "l"(from), "r"(static_cast<int>(condition)), "r"(static_cast<int>(is_zero))
      : "memory");
}

// Arrives once this thread's earlier cp.async copies have landed. The barrier's count must include it.
GS_DEVICE void cp_async_mbarrier_arrive(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Before a thread that used cp.async ends.
GS_DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace gs::ptx
