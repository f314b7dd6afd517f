// A gated tile's output as FP8 blocks with their scales, so that the next product needs no quantising launch. The bits
// are those that BF16 output and the quantize operation would give.
#pragma once

#include "kernels/formats/fp8_scales.h"
#include "kernels/formats/half_pair.h"
#include "kernels/gemm/tile/subtile.h"

namespace gs {

// One token's block, which the four lanes of a quad hold: each has two channels in every eight.
class Fp8BlockOfToken {
 public:
  // `half` says which of the thread's two tokens.
  template <int kCount>
  GS_DEVICE Fp8BlockOfToken(const float (&acc)[kCount], int half) {
    float peak = 0;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      pairs_[group] = make_pair(Format::kBf16, acc[8 * group + 2 * half], acc[8 * group + 2 * half + 1]);
      peak = larger_if_finite(larger_if_finite(peak, value(group, 0)), value(group, 1));
    }
    peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 1));
    scale_ = scale_for_peak(Format::kFp8Block, fmaxf(peak, __shfl_xor_sync(~0U, peak, 2)));
  }

  GS_DEVICE float scale() const { return scale_; }

  // The lanes trade codes until each has eight in a row, so that a quad writes whole sectors.
  GS_DEVICE void store(uint8_t* out, int lane, bool exists) const {
    const float inverse = 1 / scale_;
#pragma unroll
    for (int group = 0; group < kGroups; group += 4) {
      uint32_t words[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t own = codes(group + 2 * i, inverse) | codes(group + 2 * i + 1, inverse) << 16;
        words[i] = permute_bytes(own, __shfl_xor_sync(~0U, own, 1), lane % 2 == 0 ? 0x5410 : 0x3276);
      }
      const bool is_upper = lane / 2 % 2 == 1;
      const uint32_t theirs = __shfl_xor_sync(~0U, is_upper ? words[0] : words[1], 2);
      const uint2 eight = is_upper ? uint2{theirs, words[1]} : uint2{words[0], theirs};
      if (exists) reinterpret_cast<uint2*>(out)[group + lane % 4] = eight;
    }
  }

 private:
  static constexpr int kGroups = 16;

  GS_DEVICE float value(int group, int index) const { return pair_half(Format::kBf16, pairs_[group], index); }
  GS_DEVICE uint32_t codes(int group, float inverse) const {
    return e4m3_pair(scaled_or_nan(value(group, 0), inverse), scaled_or_nan(value(group, 1), inverse));
  }

  uint32_t pairs_[kGroups];
  float scale_;
};

// For a tile whose shape `writes_fp8_blocks`, after its nonlinearity.
template <int kCount>
GS_DEVICE void store_fp8_blocks(const TileArgs& args, const Consumer& consumer, const WorkItem& item,
                                const float (&acc)[kCount]) {
  const Epilogue& epilogue = args.epilogue;
  const int block = item.row / Tile::kRows;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = item.token + SubtileCoord(consumer, 0).own_token + 8 * half;
    const bool exists = token < item.token_end && 128 * block < args.out_channels;
    const Fp8BlockOfToken values(acc, half);
    if (exists && consumer.lane() % 4 == 0) args.out_scales[block * args.out_scale_stride + token] = values.scale();
    values.store(static_cast<uint8_t*>(epilogue.out) + token * epilogue.out_stride + 128 * block, consumer.lane(),
                 exists);
  }
}

}  // namespace gs
