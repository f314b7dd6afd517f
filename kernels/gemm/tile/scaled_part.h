// Weights whose scales are applied to their sums. K is cut into parts of Tile::kScaledK, each of which is multiplied
// apart and then added to the accumulators, times its row's scale.
//
// A source of parts, one for each kind of weights, has these members:
//   Source(args, consumer, item)
//   prefetch(args, consumer, item)    static; at any time, also before pdl_wait
//   enter(step)                       for each of the item's steps in turn, before its parts are read
//   read(slot, part, block)           a ScaledPart
//   settle<kColumns>(scaled, slot, part, block, sums)
//                                     by the whole warp, before the part is multiplied and its stage released
#pragma once

#include "kernels/gemm/tile/warp_mma.h"

namespace gs {

struct ScaledPart {
  static constexpr int kSteps = Tile::kScaledK > 0 ? kChunkSteps* Tile::kScaledK / Tile::kChunkK : kChunkSteps;
  static constexpr int kInSlice = Tile::kSliceChunks * kChunkSteps / kSteps;  // for each block of rows

  uint32_t fragments[kSteps][4];
  float scales[2];  // of the thread's rows

  GS_DEVICE static constexpr int chunk_of(int part) { return part * kSteps / kChunkSteps; }
  GS_DEVICE static constexpr int step_of(int part) { return part * kSteps % kChunkSteps; }
};

// The offset of a chunk of tokens, which counts from the first of the consumer's slice of K.
GS_DEVICE int token_chunk(const TileArgs& args, const Consumer& consumer, int slot, int chunk) {
  return token_stage(args, slot) + (consumer.slice * Tile::kSliceChunks + chunk) * Tile::kTokens * kChunkBytes;
}

// With mma.sync, which needs no other warp.
template <class Mma, int kColumns, int kSteps>
GS_DEVICE void add_scaled_steps(const uint32_t (&fragments)[kSteps][4], const float (&scales)[2], int tokens,
                                int first_step, int lane, float* acc) {
  typename Mma::template Operand<4> weights[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) weights[step].set(fragments[step]);
#pragma unroll
  for (int group = 0; group < kColumns / 8; ++group) {
    // Otherwise the assembler loads many groups' tokens ahead, and a wide tile spills.
    if (kColumns > 64) __syncwarp();
    float sums[4] = {};
    uint32_t loaded[4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int unit = ((2 * (first_step + step) + lane / 8) ^ lane) & 7;
      if (step % 2 == 0)
        ptx::ldmatrix(shared_address(tokens + (8 * group + lane % 8) * kChunkBytes + unit * 16), loaded);
      typename Mma::template Operand<2> of_tokens;
      of_tokens.set(loaded + step % 2 * 2);
      Mma::add(sums, weights[step], of_tokens);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) acc[4 * group + i] = fmaf(sums[i] * Mma::kFactor, scales[i / 2], acc[4 * group + i]);
  }
}

// A whole stage that way.
template <int kColumns, class Source>
GS_DEVICE void add_scaled_stage(const TileArgs& args, const Consumer& consumer, Source& source, int slot,
                                Accumulators& acc) {
#pragma unroll
  for (int at = 0; at < ScaledPart::kInSlice * Tile::kMBlocks; ++at) {
    const int part = at / Tile::kMBlocks;
    const int block = at % Tile::kMBlocks;
    ScaledPart scaled = source.read(slot, part, block);
    source.template settle<kColumns>(scaled, slot, part, block, acc[block]);
    add_scaled_steps<typename Source::Mma, kColumns>(scaled.fragments, scaled.scales,
                                                     token_chunk(args, consumer, slot, ScaledPart::chunk_of(part)),
                                                     ScaledPart::step_of(part), consumer.lane(), acc[block]);
  }
}

}  // namespace gs
