// Accesses to global memory that C++ cannot spell.
#pragma once

#include "kernels/args/portable.h"

namespace gs {

template <int kCount>
struct alignas(4 * kCount) Words {
  uint32_t at[kCount];
};

namespace ptx {

// For data that is read once: it leaves the L1 cache to the rest.
template <int kCount>
GS_DEVICE Words<kCount> load_streaming(const void* from) {
  static_assert(kCount == 2 || kCount == 4);
  Words<kCount> words;
  if constexpr (kCount == 2) {
    asm volatile("ld.global.L1::no_allocate.v2.b32 {%0, %1}, [%2];" : "=r"(words.at[0]), "=r"(words.at[1]) : "l"(from));
  } else {
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(from));
  }
  return words;
}

// A byte or a word, which the compiler leaves where it stands, ahead of its use.
template <int kBytes>
GS_DEVICE uint32_t load_early(const void* from) {
  uint32_t value;
  if constexpr (kBytes == 1) {
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(value) : "l"(from));
  } else {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(from));
  }
  return value;
}

// An atomic addition that releases earlier writes to the whole GPU, and acquires those of earlier additions.
GS_DEVICE uint32_t atomic_add_acq_rel(uint32_t* counter, uint32_t count) {
  uint32_t earlier;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(count) : "memory");
  return earlier;
}

GS_DEVICE uint64_t atomic_add_acq_rel(uint64_t* counter, uint64_t count) {
  uint64_t earlier;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;" : "=l"(earlier) : "l"(counter), "l"(count) : "memory");
  return earlier;
}

GS_DEVICE uint64_t load_relaxed(const uint64_t* from) {
  uint64_t value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

GS_DEVICE void compare_and_swap(uint64_t* word, uint64_t expected, uint64_t desired) {
  asm volatile("{ .reg .b64 old; atom.relaxed.gpu.global.cas.b64 old, [%0], %1, %2; }" ::"l"(word), "l"(expected),
               "l"(desired)
               : "memory");
}

// The L2 is coherent, so this is safe while another kernel may still write the data.
GS_DEVICE void prefetch_l2(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// To save registers the assembler sinks loads to their first use, and a thread then waits for memory several times in
// a row. It moves none past a barrier, and this is the cheapest.
GS_DEVICE void keep_loads_above() { __syncwarp(__activemask()); }

}  // namespace ptx
}  // namespace gs
