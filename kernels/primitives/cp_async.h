// cp.async: a thread's own copies from global to shared memory.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

GS_DEVICE void cp_async_16(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Reads from 0 to 16 bytes, and writes zeros after them.
GS_DEVICE void cp_async_16_padded(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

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

GS_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until at most `pending` of this thread's groups are in flight, from 0 to kMost. The instruction takes a constant.
template <int kMost>
GS_DEVICE void cp_async_wait_group(int pending) {
  asm volatile("cp.async.wait_group %0;" ::"n"(kMost) : "memory");
  if constexpr (kMost > 0) {
    if (pending < kMost) cp_async_wait_group<kMost - 1>(pending);
  }
}

// Before a thread that used cp.async ends.
GS_DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace gs::ptx
