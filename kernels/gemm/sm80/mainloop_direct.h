// One stage straight into the accumulators: BF16, FP16 and INT8 weights as they are, and others that become 16-bit
// numbers in registers.
#pragma once

#include "kernels/gemm/sm80/fragments.h"
#include "kernels/gemm/tile/byte_words.h"

namespace gs {

// A warp's weights of one chunk and one block of 64 rows.
template <Format kWeights, bool kPassRegisters>
class ChunkWeights {
 public:
  GS_DEVICE void fetch(const Sm80Args& /*args*/, const PackedFormat& /*format*/, const Consumer& /*consumer*/,
                       int /*slot*/, int chunk, int block) {
    chunk_ = chunk;
    block_ = block;
  }

  GS_DEVICE void read(const StageFragments& stage, const Spills& /*spills*/, int step, uint32_t (&fragment)[4]) const {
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
    if constexpr (Tile::kWidens) {
      words_ = Words(args, consumer, slot, chunk, block);
    } else {
      const int row_tile = consumer.row_group * Tile::kMBlocks + block;
      const int index = row_tile * Tile::kChunks + consumer.slice * Tile::kSliceChunks + chunk;
      const uint8_t* packed = shared_at<uint8_t>(weight_stage(args, slot) + index * format.block_bytes());
      words_ = Words::load(format, packed, consumer.thread);
    }
  }

  // For each step in turn.
  GS_DEVICE void read(const StageFragments& /*stage*/, const Spills& spills, int step, uint32_t (&fragment)[4]) {
    if (step % Words::kStepsTogether == 0) words_.decode(step, spills, decoded_);
#pragma unroll
    for (int i = 0; i < 4; ++i) fragment[i] = decoded_[step % Words::kStepsTogether][i];
  }

 private:
  using Words = WeightWords<kWeights>;

  Words words_;
  uint32_t decoded_[Words::kStepsTogether][4];
};

template <Format kWeights>
GS_DEVICE void multiply_stage_direct(const Sm80Args& args, const PackedFormat& format, const Consumer& consumer,
                                     const WorkItem& item, int slot, Accumulators& acc) {
  const StageFragments stage(args, consumer, slot);
  const Spills spills = spills_of(args, item);
#pragma unroll
  for (int chunk = 0; chunk < Tile::kSliceChunks; ++chunk) {
    ChunkWeights<kWeights, Tile::kWeightsPassRegisters> blocks[Tile::kMBlocks];
#pragma unroll
    for (int block = 0; block < Tile::kMBlocks; ++block)
      blocks[block].fetch(args, format, consumer, slot, chunk, block);
    uint32_t tokens[4];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      uint32_t weights[Tile::kMBlocks][4];
#pragma unroll
      for (int block = 0; block < Tile::kMBlocks; ++block) blocks[block].read(stage, spills, step, weights[block]);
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
