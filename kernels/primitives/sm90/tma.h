// TMA and bulk copies between global and shared memory, and stmatrix, which stages an output for them.
#pragma once

#include "kernels/args/tensor_map.h"

namespace gs::ptx {

struct TmaCoord {
  int at[5];
};

#define GS_COORD(corner) "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4])
#define GS_TMA_LOAD "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define GS_LOAD_BYTES "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

// For data that is read once. All else goes without a hint: even an evict-normal one costs up to 11%.
GS_DEVICE uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

GS_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

GS_DEVICE void tma_load(uint32_t to, const TensorMap& map, const TmaCoord& corner, uint32_t barrier, bool read_once) {
  if (read_once) {
    asm volatile(GS_TMA_LOAD ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to), "l"(&map),
                 GS_COORD(corner), "r"(barrier), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_TMA_LOAD " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to), "l"(&map), GS_COORD(corner),
                 "r"(barrier)
                 : "memory");
  }
}

// To the same address, and barrier, in both CTAs of a cluster of two.
GS_DEVICE void tma_load_multicast(uint32_t to, const TensorMap& map, const TmaCoord& corner, uint32_t barrier,
                                  bool read_once) {
  constexpr uint16_t kBothBlocks = 3;
  if (read_once) {
    asm volatile(GS_TMA_LOAD
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8, %9;" ::"r"(to),
                 "l"(&map), GS_COORD(corner), "r"(barrier), "h"(kBothBlocks), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_TMA_LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to), "l"(&map),
                 GS_COORD(corner), "r"(barrier), "h"(kBothBlocks)
                 : "memory");
  }
}

GS_DEVICE void bulk_copy(uint32_t to, const void* from, int bytes, uint32_t barrier, bool read_once) {
  if (read_once) {
    asm volatile(GS_LOAD_BYTES ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from), "r"(bytes),
                 "r"(barrier), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_LOAD_BYTES " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
  }
}

#undef GS_COORD
#undef GS_TMA_LOAD
#undef GS_LOAD_BYTES

GS_DEVICE void tma_store(const TensorMap& map, uint32_t from, int column, int row, int batch) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(from),
               "r"(column), "r"(row), "r"(batch)
               : "memory");
}

GS_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until this thread's committed stores have read their shared memory.
GS_DEVICE void tma_store_wait_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Stores four 8 x 8 fragments of 16-bit values. Lane l gives the address of row l % 8 of fragment l / 8.
template <bool kTransposed>
GS_DEVICE void stmatrix(uint32_t to, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(a), "r"(b),
                 "r"(c), "r"(d)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(a), "r"(b), "r"(c),
                 "r"(d)
                 : "memory");
  }
}

template <bool kTransposed>
GS_DEVICE void stmatrix(uint32_t to, uint32_t a, uint32_t b) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b) : "memory");
  }
}

}  // namespace gs::ptx
