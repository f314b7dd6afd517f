// mbarriers, and the fences and the election that go with them. Addresses are in the shared window.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

GS_DEVICE void mbarrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Between initialising barriers and letting TMA or another CTA use them.
GS_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// The condition is a predicate, not a branch, so that the loop around it stays uniform.
GS_DEVICE void mbarrier_arrive(uint32_t barrier, bool condition = true) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
               "r"(static_cast<int>(condition))
               : "memory");
}

// `barrier` may be another CTA's, from mapa.
GS_DEVICE void mbarrier_arrive_cluster(uint32_t barrier, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
               "r"(static_cast<int>(condition))
               : "memory");
}

// Arrives, and makes the phase wait for this many bytes too.
GS_DEVICE void mbarrier_arrive_expect_tx(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

GS_DEVICE void mbarrier_wait(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// Whether mbarrier_wait would return at once.
GS_DEVICE bool mbarrier_test(uint32_t barrier, int parity) {
  int passed;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
               : "=r"(passed)
               : "r"(barrier), "r"(parity)
               : "memory");
  return passed != 0;
}

// Orders ordinary accesses to shared memory with those of TMA and the tensor cores.
GS_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True in one lane of a converged warp, the same one each time.
GS_DEVICE bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.s32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace gs::ptx
