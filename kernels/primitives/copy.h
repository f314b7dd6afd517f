// Asynchronous copies between global and shared memory.
#pragma once

#include "args/tensor_map.h"

namespace gs::ptx {

struct BoxCorner {
  int at[5];
};

#define GS_CORNER(corner) "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4])
#define GS_LOAD_BOX "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define GS_LOAD_BYTES "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

// For data that is read once. All else goes without a hint: even an evict-normal one costs up to 11%.
GS_DEVICE uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

GS_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

GS_DEVICE void load_box(uint32_t to, const TensorMap& map, const BoxCorner& corner, uint32_t barrier, bool read_once) {
  if (read_once) {
    asm volatile(GS_LOAD_BOX ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to), "l"(&map),
                 GS_CORNER(corner), "r"(barrier), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_LOAD_BOX " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to), "l"(&map), GS_CORNER(corner),
                 "r"(barrier)
                 : "memory");
  }
}

// To the same address, and barrier, in both blocks of a cluster of two.
GS_DEVICE void load_box_for_pair(uint32_t to, const TensorMap& map, const BoxCorner& corner, uint32_t barrier,
                                 bool read_once) {
  constexpr uint16_t kBothBlocks = 3;
  if (read_once) {
    asm volatile(GS_LOAD_BOX
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8, %9;" ::"r"(to),
                 "l"(&map), GS_CORNER(corner), "r"(barrier), "h"(kBothBlocks), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to), "l"(&map),
                 GS_CORNER(corner), "r"(barrier), "h"(kBothBlocks)
                 : "memory");
  }
}

GS_DEVICE void load_bytes(uint32_t to, const void* from, int bytes, uint32_t barrier, bool read_once) {
  if (read_once) {
    asm volatile(GS_LOAD_BYTES ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from), "r"(bytes),
                 "r"(barrier), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(GS_LOAD_BYTES " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
  }
}

#undef GS_CORNER
#undef GS_LOAD_BOX
#undef GS_LOAD_BYTES

GS_DEVICE void store_box(const TensorMap& map, uint32_t from, int column, int row, int batch) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(from),
               "r"(column), "r"(row), "r"(batch)
               : "memory");
}

GS_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until this thread's committed stores have read their shared memory.
GS_DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

GS_DEVICE void load_word(uint32_t to, const void* from, bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::"r"(to),
               "l"(from), "r"(static_cast<int>(condition))
               : "memory");
}

// Arrives once this thread's earlier cp.async copies have landed. The barrier's count must include it.
GS_DEVICE void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Before a thread that used cp.async ends.
GS_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The L2 is coherent, so this is safe while another kernel may still write the data.
GS_DEVICE void prefetch_line(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Stores four 8 x 8 fragments of 16-bit values. Lane l gives the address of row l % 8 of fragment l / 8.
template <bool kTransposed>
GS_DEVICE void store_fragments(uint32_t to, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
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
GS_DEVICE void store_fragments(uint32_t to, uint32_t a, uint32_t b) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b) : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b) : "memory");
  }
}

GS_DEVICE uint32_t transpose_fragment(uint32_t fragment) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(fragment));
  return fragment;
}

}  // namespace gs::ptx
