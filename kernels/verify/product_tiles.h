// The reference product on a GPU: each block takes tiles of 64 tokens x 64 weight rows, and sums in FP64.
#pragma once

#include "kernels/verify/product.h"

namespace gs::verify {

constexpr int kProductTile = 64;

GS_PORTABLE int64_t tiles_over(int64_t extent) { return (extent + kProductTile - 1) / kProductTile; }
GS_PORTABLE int64_t span_count(const Product& product) {
  return product.spans != nullptr ? product.span_count : product.batch * tiles_over(product.m);
}
GS_PORTABLE int64_t tile_count(const Product& product) { return span_count(product) * tiles_over(product.n); }

GS_PORTABLE TokenSpan span_at(const Product& product, int64_t index) {
  if (product.spans != nullptr) return product.spans[index];
  const int64_t first = index % tiles_over(product.m) * kProductTile;
  return {index / tiles_over(product.m), first, first + kProductTile < product.m ? first + kProductTile : product.m};
}

#ifdef __CUDACC__
// One operand's part of a step along K. The squares only size the tolerance, so TF32, rounded down, is enough for them.
struct alignas(16) StagedSlab {
  static constexpr int kDepth = 16;
  static constexpr int kRun = 8;

  // The padding lets a warp read its fragments without bank conflicts.
  double values[kProductTile][kDepth + 4];
  float squares[kProductTile][kDepth + 4];

  // A negative `row` is past the edge.
  GS_DEVICE void stage(const Operand& operand, int64_t part, int64_t row, int64_t k, int line, int depth) {
    double run[kRun] = {};
    if (row >= 0) operand.read_run<kRun>(part, row, k + depth, run);
    for (int i = 0; i < kRun; ++i) {
      values[line][depth + i] = run[i];
      squares[line][depth + i] = static_cast<float>(run[i] * run[i]);
    }
  }
};

// sums[16 x 8] += x[16 x 4] * w[8 x 4]^T, by a whole warp. Lane l gives depth l % 4 of the lines l / 4 and, of x,
// l / 4 + 8. For each of those two tokens it holds the slots 2 * (l % 4) and the next.
GS_DEVICE void multiply_add(double upper_x, double lower_x, double w, double (&sums)[4]) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
               : "d"(upper_x), "d"(lower_x), "d"(w));
#else
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
                 : "d"(half == 0 ? upper_x : lower_x), "d"(w));
  }
#endif
}

GS_DEVICE void multiply_add(float upper_x, float lower_x, float w, float (&sums)[4]) {
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(__float_as_uint(upper_x)), "r"(__float_as_uint(lower_x)), "r"(__float_as_uint(w)));
}

// Within the tile, each warp sums 16 tokens x 32 slots.
GS_DEVICE int first_token_of_warp() { return threadIdx.x / 64 * 16; }
GS_DEVICE int first_slot_of_warp() { return threadIdx.x / 32 % 2 * 32; }
GS_DEVICE int line_of_lane() { return threadIdx.x % 32 / 4; }

template <class Real, class Slab>
GS_DEVICE void accumulate(const Slab& x, const Slab& weights, Real (&sums)[4][4]) {
  const int token = first_token_of_warp() + line_of_lane();
  const int slot = first_slot_of_warp() + line_of_lane();
#pragma unroll
  for (int step = 0; step < StagedSlab::kDepth; step += 4) {
    const int depth = step + threadIdx.x % 4;
    const Real upper_x = x[token][depth];
    const Real lower_x = x[token + 8][depth];
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply_add(upper_x, lower_x, weights[slot + 8 * i][depth], sums[i]);
  }
}

GS_DEVICE void compute_tile(const Product& product, const TokenSpan& span, int64_t first_slot) {
  __shared__ StagedSlab x;
  __shared__ StagedSlab weights;
  // Half of the block stages each operand, two threads to a line.
  const bool stages_x = threadIdx.x < 2 * kProductTile;
  const int line = threadIdx.x / 2 % kProductTile;
  const int depth = threadIdx.x % 2 * StagedSlab::kRun;
  const int64_t token = span.first + line < span.end ? span.first + line : -1;
  const int64_t row = first_slot + line < product.n ? product.row_in_slot(first_slot + line) : -1;
  double values[4][4] = {};
  float squares[4][4] = {};
  for (int64_t k = 0; k < product.k; k += StagedSlab::kDepth) {
    if (stages_x) {
      x.stage(product.x, span.part, token, k, line, depth);
    } else {
      weights.stage(product.weights, span.part, row, k, line, depth);
    }
    __syncthreads();
    if (span.first + first_token_of_warp() < span.end) {
      accumulate(x.values, weights.values, values);
      if (product.sum_tolerance != 0) accumulate(x.squares, weights.squares, squares);
    }
    __syncthreads();
  }
  // One copy of the long epilogue: it picks its sums out of the registers.
#pragma unroll 1
  for (int pair = 0; pair < 8; ++pair) {
    Sum sums[2] = {};
#pragma unroll
    for (int held = 0; held < 16; ++held) {
      if (held / 2 == pair) sums[held % 2] = {values[held / 4][held % 4], squares[held / 4][held % 4]};
    }
    const int64_t own_token = span.first + first_token_of_warp() + pair % 2 * 8 + line_of_lane();
    const int64_t slot = first_slot + first_slot_of_warp() + pair / 2 * 8 + threadIdx.x % 4 * 2;
    if (own_token < span.end && slot < product.n) product.finish_pair(span.part, own_token, slot, sums[0], sums[1]);
  }
}

GS_DEVICE void compute_tiles(const Product& product) {
  for (int64_t index = blockIdx.x; index < tile_count(product); index += gridDim.x) {
    compute_tile(product, span_at(product, index % span_count(product)), index / span_count(product) * kProductTile);
  }
}
#endif

}  // namespace gs::verify
