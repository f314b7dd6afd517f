// A thread's part of one packed block in shared memory, in any packed format, and the MMA fragments that it decodes to.
#pragma once

#include "kernels/formats/packed.h"
#include "kernels/gemm/tile/tile.h"

namespace gs {

GS_DEVICE Spills spills_of(const TileArgs& args, const WorkItem& item) {
  const PackedWeights& packed = args.packed;
  return {packed.data + item.weight_batch * packed.batch_stride, packed.row_factors_offset, packed.batch_stride};
}

template <Format kWeights>
struct PackedWords {
  using Codec = PackedCodec<kWeights>;

  static constexpr int kStepsTogether = 1;  // that a loop with the choice should decode in one call

  uint4 codes;
  typename Codec::Scales scales;

  // `thread` counts within the warpgroup.
  GS_DEVICE static PackedWords load(const PackedFormat& format, const uint8_t* block, int thread) {
    return {reinterpret_cast<const uint4*>(block)[thread], Codec::load_scales(format, block, thread / 4)};
  }

  // The whole warp calls this, while the block is still in its stage.
  template <int kSteps>
  GS_DEVICE void decode(int first_step, const Spills& /*spills*/, uint32_t (&fragments)[kSteps][4]) const {
    const uint32_t words[kPackedSteps] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      Codec::decode(Tile::kType, words[first_step + i], first_step + i, scales, fragments[i]);
    }
  }
};

template <>
struct PackedWords<Format::kBf16> {
  static constexpr int kStepsTogether = kPackedSteps;  // each call ends in a branch, which nothing is scheduled across

  StepWords planes[Lossless::kPlanes];
  uint32_t row_word;
  const uint8_t* block;
  int thread;

  GS_DEVICE static PackedWords load(const PackedFormat& /*format*/, const uint8_t* block, int thread) {
    return {{Lossless::plane(block, 0)[thread], Lossless::plane(block, 1)[thread], Lossless::plane(block, 2)[thread]},
            Lossless::row_words(block)[thread / 4],
            block,
            thread};
  }

  template <int kSteps>
  GS_DEVICE void decode(int first_step, const Spills& spills, uint32_t (&fragments)[kSteps][4]) const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int step = first_step + i;
      Lossless::decode({planes[0].of_step[step], planes[1].of_step[step], planes[2].of_step[step]}, row_word,
                       fragments[i]);
    }
    if (!__any_sync(~0U, Lossless::needs_restoring<kSteps>(row_word, first_step))) return;
    if (__any_sync(~0U, Lossless::is_raised_or_spilled(row_word))) {
      return Lossless::restore(block, thread, row_word, first_step, spills, fragments);
    }
    // One strip in 14 gets here, and its whole warpgroup waits. So the patches come from the lanes that hold them
    // already, four lanes each, and no branch can diverge.
    uint32_t holders = __ballot_sync(~0U, Lossless::has_patch(row_word));
    int holder = 0;
#pragma unroll 1
    do {
      Lossless::apply_patch(Lossless::patch_in(__shfl_sync(~0U, row_word, holder)), thread % 32U, first_step,
                            fragments);
      holder += 4;
      holders >>= 4;
    } while (holders != 0);
  }
};

}  // namespace gs
