// A cluster's barrier, and its distributed shared memory.
#pragma once

#include "kernels/primitives/cluster.h"

namespace gs::ptx {

GS_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
GS_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// The same address in the shared memory of the CTA of this rank.
GS_DEVICE uint32_t mapa(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Writes four floats into another CTA's shared memory, and counts their bytes on its barrier.
GS_DEVICE void st_async_v4(uint32_t to, const float* four, uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]), "r"(barrier)
      : "memory");
}

}  // namespace gs::ptx
