// A warp's reads of one stage, as the operands of mma.sync. A step is 32 bytes of K.
#pragma once

#include "kernels/gemm/sm80/config.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

constexpr int kTokenGroups = Tile::kTokens / 8;  // the MMA's columns

// Chunks count from the first of the consumer's slice of K.
class StageFragments {
 public:
  GS_DEVICE StageFragments(const Sm80Args& args, const Consumer& consumer, int slot)
      : first_chunk_(consumer.slice * Tile::kSliceChunks),
        weights_(weight_stage(args, slot)),
        tokens_(token_stage(args, slot)),
        weight_line_(first_chunk_ * Tile::kRows + consumer.first_on_a(0) + 16 * consumer.warp() + consumer.lane() % 16),
        token_line_(first_chunk_ * Tile::kTokens + consumer.lane() % 8),
        lane_(consumer.lane()) {}

  GS_DEVICE int in_stage(int chunk) const { return first_chunk_ + chunk; }

  // One step of the warp's 16 rows of a block, unless the weights are packed.
  GS_DEVICE void load_weights(int chunk, int block, int step, uint32_t (&to)[4]) const {
    const int own = swizzled_offset(weight_line_, lane_ / 16) ^ 32 * step;
    ptx::ldmatrix(shared_address(weights_ + own + (chunk * Tile::kRows + 64 * block) * kChunkBytes), to);
  }

  // Two steps of 8 tokens: two words each.
  GS_DEVICE void load_tokens(int chunk, int group, int half, uint32_t (&to)[4]) const {
    const int own = swizzled_offset(token_line_, lane_ / 8) ^ 64 * half;
    ptx::ldmatrix(shared_address(tokens_ + own + (chunk * Tile::kTokens + 8 * group) * kChunkBytes), to);
  }

  // One step of 16 tokens: two words for each 8.
  GS_DEVICE void load_token_pair(int chunk, int group, int step, uint32_t (&to)[4]) const {
    const int own = swizzled_offset(token_line_ + lane_ / 16 * 8, lane_ / 8 % 2) ^ 32 * step;
    ptx::ldmatrix(shared_address(tokens_ + own + (chunk * Tile::kTokens + 8 * group) * kChunkBytes), to);
  }

 private:
  int first_chunk_;
  int weights_;
  int tokens_;
  uint32_t weight_line_;
  uint32_t token_line_;
  uint32_t lane_;
};

}  // namespace gs
