// One warp's sums: a CTA's weight rows by up to kTokens tokens, over the steps of K that are this warp's turn.
#pragma once

#include "kernels/gemm/unaligned/loaders.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

template <template <Format, Format, int> class WeightLoader, Format kWeights, Format kActivations, int kTokens>
class UnalignedMainloop {
  static constexpr int kStep = unaligned_step(kWeights);
  static constexpr int kPairs = kStep / 8;
  static constexpr int kTokenTiles = kTokens / 8;
  static constexpr int kPrefetchedSteps = 2;

  using Weights = WeightLoader<kWeights, kActivations, kPairs>;
  using Tokens = TokenLoader<kActivations, kPairs>;
  using Operand = Fragments<kPairs>;

  struct Loads {
    typename Weights::Loaded rows[kUnalignedRowTiles];
    typename Tokens::Loaded tokens[kTokenTiles];
  };

 public:
  GS_DEVICE UnalignedMainloop(const UnalignedArgs& args, const ProductTile& tile, int first_token)
      : args_(args),
        weights_(args, tile.weight_batch, tile.column * 16 * args.row_tiles),
        warp_(__shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / 32, 0)),
        tokens_left_(tile.end_token - first_token) {
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {
      const int row = args.tiles.x_row(min(first_token + 8 * i + lane_group(), tile.end_token - 1));
      tokens_[i].point_at(args.tiles.product.dense.x, tile.token_batch, max(row, 0));
    }
  }

  // Safe while an earlier kernel may still write the weights.
  GS_DEVICE void prefetch_first_steps() const {
    for (int i = 0; i < kPrefetchedSteps; ++i) prefetch(warp_ + i * warps());
  }

  GS_DEVICE void run() {
#pragma unroll 1
    for (int step = warp_; step * kStep < k(); step += warps()) {
      const int first = span_start(step);
      const SpanPlace place = {step, first, k() - first, (step + 1) * kStep + kValuesPerVector > k()};
      Loads loads = place.is_edge ? start_loads<true>(place) : start_loads<false>(place);
      prefetch(step + kPrefetchedSteps * warps());
      multiply_step(loads, place);
    }
  }

  // To [token][kUnalignedSumStride].
  GS_DEVICE void store_sums(float* to) const {
#pragma unroll
    for (int i = 0; i < 2 * kUnalignedRowTiles; ++i) {
      if (!has_rows(i / 2)) break;
      const float factor = weights_.factor(i / 2, i % 2);
#pragma unroll
      for (int j = 0; j < 2 * kTokenTiles; ++j) {
        const int token = j / 2 * 8 + 2 * lane_quarter() + j % 2;
        to[token * kUnalignedSumStride + 8 * i + lane_group()] = sums_[i / 2][j / 2][i % 2 * 2 + j % 2] * factor;
      }
    }
  }

 private:
  static constexpr int kValuesPerVector = 8 * kVectorBytes / bits_of(kWeights);

  GS_DEVICE static int warps() { return static_cast<int>(blockDim.x) / 32; }
  GS_DEVICE int k() const { return static_cast<int>(args_.packed.k); }
  GS_DEVICE bool has_rows(int tile) const { return tile == 0 || tile < args_.row_tiles; }
  GS_DEVICE bool has_tokens(int tile) const { return tile == 0 || 8 * tile < tokens_left_; }

  GS_DEVICE static int span_start(int step) { return step * kStep + lane_quarter() * (kStep / 4); }

  GS_DEVICE void prefetch(int step) const {
    if (span_start(step) >= k()) return;
#pragma unroll
    for (int tile = 0; tile < kUnalignedRowTiles; ++tile) {
      if (has_rows(tile)) weights_.prefetch(tile, span_start(step));
    }
  }

  template <bool kIsEdge>
  GS_DEVICE Loads start_loads(const SpanPlace& place) const {
    Loads loads = {};
#pragma unroll
    for (int tile = 0; tile < kUnalignedRowTiles; ++tile) {
      if (has_rows(tile)) loads.rows[tile] = weights_.template load<kIsEdge>(tile, place);
    }
#pragma unroll
    for (int tile = 0; tile < kTokenTiles; ++tile) {
      if (has_tokens(tile)) loads.tokens[tile] = tokens_[tile].template load<kIsEdge>(args_, place);
    }
    return loads;
  }

  GS_DEVICE void multiply_step(Loads& loads, const SpanPlace& place) {
    Operand tokens[kTokenTiles];
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      tokens[j] = has_tokens(j) ? Tokens::read(loads.tokens[j], place) : Operand{};
    }
#pragma unroll
    for (int i = 0; i < kUnalignedRowTiles; ++i) {
      if (!has_rows(i)) break;
      Operand rows[2];
      weights_.read(loads.rows[i], place, rows);
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        if (has_tokens(j)) multiply(rows, tokens[j], sums_[i][j]);
      }
    }
  }

  GS_DEVICE static void multiply(const Operand (&rows)[2], const Operand& tokens, float (&sums)[4]) {
    if constexpr (is_fp8(kWeights)) {
      float block[4] = {};
      add_products(rows, tokens.pairs, block);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float token_scale = __shfl_sync(0xFFFFFFFF, tokens.scale, 8 * lane_quarter() + 4 * j);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          sums[2 * i + j] = fmaf(block[2 * i + j], rows[i].scale * token_scale, sums[2 * i + j]);
        }
      }
    } else if constexpr (Weights::kType != kActivations) {
      add_products_of_split_tokens(rows, tokens.pairs, sums);
    } else {
      add_products(rows, tokens.pairs, sums);
    }
  }

  GS_DEVICE static void add_product(const Operand (&rows)[2], int pair, const uint32_t* tokens, float (&sums)[4]) {
    const uint32_t a[4] = {rows[0].pairs[pair], rows[1].pairs[pair], rows[0].pairs[pair + 1], rows[1].pairs[pair + 1]};
    ptx::mma_sync<Weights::kType>(sums, a, tokens);
  }

  GS_DEVICE static void add_products(const Operand (&rows)[2], const uint32_t (&tokens)[kPairs], float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < kPairs; i += 2) add_product(rows, i, tokens + i, sums);
  }

  // FP16 tokens for BF16 weights: each is the exact sum of two BF16 numbers.
  GS_DEVICE static void add_products_of_split_tokens(const Operand (&rows)[2], const uint32_t (&tokens)[kPairs],
                                                     float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < kPairs; i += 2) {
      uint32_t high[2];
      uint32_t low[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        uint32_t pair = tokens[i + j];
        asm volatile("" : "+r"(pair));  // or both parts would stay in registers for the next rows
        const float first = pair_half(kActivations, pair, 0);
        const float second = pair_half(kActivations, pair, 1);
        high[j] = make_pair(Format::kBf16, first, second);
        low[j] = make_pair(Format::kBf16, first - pair_half(Format::kBf16, high[j], 0),
                           second - pair_half(Format::kBf16, high[j], 1));
      }
      add_product(rows, i, high, sums);
      add_product(rows, i, low, sums);
    }
  }

  const UnalignedArgs& args_;
  Weights weights_;
  Tokens tokens_[kTokenTiles];
  int warp_;  // from a shuffle, so that the compiler knows it for uniform
  int tokens_left_;
  float sums_[kUnalignedRowTiles][kTokenTiles][4] = {};
};

}  // namespace gs
