// The sources of scaled parts for packed 4-bit weights against FP8 tokens. A chunk is two packed blocks, and a step is
// half of one.
#pragma once

#include "kernels/formats/e4m3_words.h"
#include "kernels/formats/int4.h"
#include "kernels/gemm/tile/scaled_part.h"

namespace gs {

class E4m3Parts {
 public:
  using Mma = Fp8Mma;

  GS_DEVICE E4m3Parts(const TileArgs& args, const Consumer& consumer, const WorkItem& /*item*/)
      : args_(args), consumer_(consumer) {}

  GS_DEVICE static void prefetch(const TileArgs& /*args*/, const Consumer& /*consumer*/, const WorkItem& /*item*/) {}
  GS_DEVICE void enter(int /*step*/) {}

 protected:
  // `step` counts from the first of the consumer's slice of K.
  GS_DEVICE const uint8_t* packed_block(int slot, int step, int block) const {
    const int row_tile = consumer_.row_group * Tile::kMBlocks + block;
    const int index = row_tile * Tile::kKBlocks + consumer_.slice * (Tile::kKBlocks / Tile::kSlices) + step / 2;
    return shared_at<uint8_t>(weight_stage(args_, slot) + index * Tile::packed_block_bytes(args_));
  }

  // A lane's two words of one step.
  GS_DEVICE static uint2 words_in(const uint8_t* packed, int thread, int step) {
    const uint4 words = reinterpret_cast<const uint4*>(packed)[thread];
    return step % 2 == 0 ? uint2{words.x, words.y} : uint2{words.z, words.w};
  }

  GS_DEVICE static void set_fragment(const RowWords& first, const RowWords& second, uint32_t (&fragment)[4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      fragment[row] = first.of_row[row];
      fragment[2 + row] = second.of_row[row];
    }
  }

  const TileArgs& args_;
  const Consumer& consumer_;
};

class Int4Parts : public E4m3Parts {
 public:
  using E4m3Parts::E4m3Parts;

  GS_DEVICE ScaledPart read(int slot, int part, int block) const {
    const PackedFormat& format = args_.packed.format;
    const int first_step = part * ScaledPart::kSteps;
    const uint8_t* first_block = packed_block(slot, first_step, block);
    const int groups = ScaledPart::kSteps == 1 ? format.int4_groups : 1;
    const int index = first_step % 2 * (groups - 1) * 32 + consumer_.thread / 4;
    const uint32_t scales = scale_area<uint32_t>(first_block, 0, index);
    uint32_t zero_bytes = 0x0808;
    if (format.has_zero_points != 0)
      zero_bytes = scale_area<uint16_t>(first_block, groups * Int4::kGroupScaleBytes, index);
    const RowWords zeros = {{permute_bytes(zero_bytes, 0, 0x0000), permute_bytes(zero_bytes, 0, 0x1111)}};

    ScaledPart scaled;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float scale =
          format.has_fp16_scales != 0 ? pair_half(Format::kFp16, scales, row) : pair_half(Format::kBf16, scales, row);
      scaled.scales[row] = scale * Int4AsE4m3::kFactor;
    }
    const int t = consumer_.thread % 4;
    const int source = consumer_.thread - t + t % 2 * 2;
#pragma unroll
    for (int step = 0; step < ScaledPart::kSteps; ++step) {
      const uint8_t* packed = packed_block(slot, first_step + step, block);
      const uint2 left = words_in(packed, source, first_step + step);
      const uint2 right = words_in(packed, source + 1, first_step + step);
      set_fragment(Int4AsE4m3::decode(left.x, right.x, t, zeros), Int4AsE4m3::decode(left.y, right.y, t, zeros),
                   scaled.fragments[step]);
    }
    return scaled;
  }

  template <int kColumns>
  GS_DEVICE void settle(ScaledPart& /*scaled*/, int /*slot*/, int /*part*/, int /*block*/, float* /*sums*/) const {}
};

// The scales go into the weights, unless one is too far below its row's largest for E4M3 to hold the products.
class Mxfp4Parts : public E4m3Parts {
 public:
  using E4m3Parts::E4m3Parts;

  GS_DEVICE ScaledPart read(int slot, int part, int block) {
    ScaledPart scaled;
    is_too_deep_ = false;
#pragma unroll
    for (int step = 0; step < ScaledPart::kSteps; ++step) {
      const uint8_t* packed = packed_block(slot, part * ScaledPart::kSteps + step, block);
      const uint32_t depths = depths_in(packed, consumer_.thread);
      is_too_deep_ |= Codec::has_too_deep(depths);
      decode(words_in(packed, consumer_.thread, step), Codec::depth_in(depths, 0, step % 2),
             Codec::depth_in(depths, 1, step % 2), scaled.fragments[step]);
    }
    scaled.scales[0] = scaled.scales[1] = Codec::kFactor;
    return scaled;
  }

  // Such a part is rare. Its warp multiplies it alone, a step at a time and with the scales on the sums, and leaves
  // zeros for the usual product.
  template <int kColumns>
  GS_DEVICE void settle(ScaledPart& scaled, int slot, int part, int block, float* sums) const {
    const int first_step = part * ScaledPart::kSteps;
    if (!__any_sync(~0U, is_too_deep_)) return;
#pragma unroll 1
    for (int step = 0; step < ScaledPart::kSteps; ++step) {
      const auto thread = static_cast<int>(fresh_thread_index() % kWarpgroupThreads);
      uint32_t fragment[1][4];
      const uint8_t* packed = packed_block(slot, first_step + step, block);
      decode(words_in(packed, thread, step), 0, 0, fragment[0]);
      const auto scale = [&](int row) {
        const uint32_t depth = Codec::depth_in(depths_in(packed, thread), row, step % 2);
        return depth < 127 ? float_from_bits((127 - depth) << 23) * Codec::kFactor : 0;
      };
      add_scaled_steps<Mma, kColumns>(fragment, {scale(0), scale(1)}, token_chunk(args_, consumer_, slot, part), step,
                                      thread % 32, sums);
    }
#pragma unroll
    for (auto& fragment : scaled.fragments) set_fragment({}, {}, fragment);
  }

 private:
  using Codec = Mxfp4AsE4m3;

  GS_DEVICE static uint32_t depths_in(const uint8_t* packed, int thread) {
    return Codec::depths_of(scale_area<uint32_t>(packed, 0, thread / 4));
  }

  GS_DEVICE static void decode(const uint2& words, uint32_t first_depth, uint32_t second_depth,
                               uint32_t (&fragment)[4]) {
    const Codec::Table first = Codec::Table::at(first_depth);
    const Codec::Table second = Codec::Table::at(second_depth);
    set_fragment(Codec::decode(words.x, first, second), Codec::decode(words.y, first, second), fragment);
  }

  bool is_too_deep_ = false;  // the part that was read last
};

}  // namespace gs
