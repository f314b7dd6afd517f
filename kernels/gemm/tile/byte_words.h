// A thread's part of 64 x 64 plain 8-bit weights in a stage, and the 16-bit MMA fragments that it widens to.
#pragma once

#include "kernels/formats/byte_pairs.h"
#include "kernels/gemm/tile/packed_words.h"

namespace gs {

// It has the members of PackedWords. A fragment's pairs lie 8 bytes apart, so each is a load of its own. That keeps K
// in order, which wgmma needs, and takes shared memory no longer than 16-bit weights do.
class ByteWords {
 public:
  static constexpr int kStepsTogether = 1;

  ByteWords() = default;

  // `chunk` counts from the first of the consumer's slice of K.
  GS_DEVICE ByteWords(const TileArgs& args, const Consumer& consumer, int slot, int chunk, int block)
      : first_unit_(chunk % kLineChunks * kPackedSteps) {
    const int line = (consumer.slice * Tile::kSliceChunks + chunk) / kLineChunks;
    const int row = 16 * consumer.warp() + consumer.lane() / 4;
    rows_ = weight_stage(args, slot) + (line * Tile::kRows + consumer.first_on_a(block)) * kLineBytes;
    own_ = row * kLineBytes + row * kLineBytes / kChunkBytes % (kLineBytes / 16) * 16 + consumer.lane() % 4 * 2;
    if constexpr (kLoadsEarly) {
#pragma unroll
      for (int i = 0; i < 4 * kPackedSteps; ++i) bytes_[i] = load_pair(i / 4, i % 4);
    }
  }

  template <int kSteps>
  GS_DEVICE void decode(int first_step, const Spills& /*spills*/, uint32_t (&fragments)[kSteps][4]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t bytes = kLoadsEarly ? bytes_[4 * (first_step + step) + i] : load_pair(first_step + step, i);
        fragments[step][i] =
            is_int8(Tile::kWeights) ? widen_int8_pair(Tile::kType, bytes) : widen_e4m3_pair(Tile::kType, bytes);
      }
    }
  }

 private:
  static constexpr int kLineBytes = Tile::kWeightLineBytes;  // and the span of the swizzle
  static constexpr int kLineChunks = kLineBytes / kPackedK;
  // It gains up to 7% at 64 tokens, and loses 3% where the sums need the registers.
  static constexpr bool kLoadsEarly = !Tile::kThroughput;

  GS_DEVICE uint32_t load_pair(int step, int index) const {
    const int unit = rows_ + (own_ ^ 16 * (first_unit_ + step));
    return *shared_at<uint16_t>(unit + index % 2 * 8 * kLineBytes + index / 2 * 8);
  }

  uint32_t bytes_[4 * kPackedSteps];
  int rows_;
  int own_;
  int first_unit_;  // of 16 bytes, in its line
};

template <Format kWeights, bool kWidens>
struct WordsOf {
  using Type = PackedWords<kWeights>;
};
template <Format kWeights>
struct WordsOf<kWeights, true> {
  using Type = ByteWords;
};

// For any weights that pass through registers on their way to a 16-bit MMA.
template <Format kWeights>
using WeightWords = typename WordsOf<kWeights, Tile::kWidens>::Type;

}  // namespace gs
