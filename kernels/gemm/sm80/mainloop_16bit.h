// One stage on the 16-bit MMA: BF16 and FP16 weights as they are, and packed weights decoded in registers.
#pragma once

#include "kernels/formats/packed.h"
#include "kernels/gemm/sm80/fragments.h"

namespace gs {

// A warp's weights of one chunk and one block of 64 rows.
template <Format kWeights, bool kIsPacked>
class ChunkWeights {
 public:
  GS_DEVICE void fetch(const Sm80Args& /*args*/, const PackedFormat& /*format*/, const Consumer& /*consumer*/,
                       int /*slot*/, int chunk, int block) {
    chunk_ = chunk;
    block_ = block;
  }

  GS_DEVICE void read(const StageFragments& stage, int step, uint32_t (&fragment)[4]) const {
    stage.load_weights(chunk_, block_, step, fragment);
  }

 private:
  int chunk_;
  int block_;
};

template <Format kWeights>
class ChunkWeights<kWeights, true> {
 public:
  GS_DEVICE void fetch(const Sm80Args& args, const PackedFormat& format, const Consumer& consumer, int slot, int chunk,
                       int block) {
    const int row_tile = consumer.row_group * Tile::kMBlocks + block;
    const int index = row_tile * Tile::kChunks + consumer.slice * Tile::kSliceChunks + chunk;
    const uint8_t* packed = shared_at<uint8_t>(weight_stage(args, slot) + index * format.block_bytes());
    codes_ = reinterpret_cast<const uint4*>(packed)[consumer.thread];
    scales_ = Codec::load_scales(format, packed, consumer.thread / 4);
  }

  GS_DEVICE void read(const StageFragments& /*stage*/, int step, uint32_t (&fragment)[4]) const {
    const uint32_t words[kChunkSteps] = {codes_.x, codes_.y, codes_.z, codes_.w};
    Codec::decode(Tile::kType, words[step], step, scales_, fragment);
  }

 private:
  using Codec = PackedCodec<kWeights>;

  uint4 codes_;
  typename Codec::Scales scales_;
};

template <Format kWeights>
GS_DEVICE void multiply_stage_16bit(const Sm80Args& args, const PackedFormat& format, const Consumer& consumer,
                                    int slot, Accumulators& acc) {
  const StageFragments stage(args, consumer, slot);
#pragma unroll
  for (int chunk = 0; chunk < Tile::kSliceChunks; ++chunk) {
    ChunkWeights<kWeights, Tile::kDecodes> blocks[Tile::kMBlocks];
#pragma unroll
    for (int block = 0; block < Tile::kMBlocks; ++block)
      blocks[block].fetch(args, format, consumer, slot, chunk, block);
    uint32_t tokens[4];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      uint32_t weights[Tile::kMBlocks][4];
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) blocks[block].read(stage, step, weights[block]);
      // Left to itself the assembler loads several steps' tokens ahead, and the widest tiles then spill.
      if (Tile::kMBlocks * Tile::kN >= 256 && step > 0) __syncwarp();
#pragma unroll
      for (int group = 0; group < kTokenGroups; ++group) {
        // One ldmatrix serves two groups of tokens or, if there is only one, two steps.
        const int in_load = (kTokenGroups > 1 ? group : step) % 2;
        if (in_load == 0 && kTokenGroups > 1) stage.load_token_pair(chunk, group, step, tokens);
        if (in_load == 0 && kTokenGroups == 1) stage.load_tokens(chunk, 0, step / 2, tokens);
#pragma unroll
        for (int block = 0; block < Tile::kMBlocks; ++block) {
          ptx::mma_sync<Tile::kType>(acc[block] + 4 * group, weights[block], tokens + 2 * in_load);
        }
      }
    }
  }
}

}  // namespace gs
