// The GEMV's product for packed 4-bit weights. A unit is a row pair, and a step is the 16 bytes of a block that one
// thread of a tensor-core warp would own. With eight teams or more, a warp reads 512 consecutive bytes.
#pragma once

#include "kernels/args/gemv.h"
#include "kernels/formats/matrix_reader.h"
#include "kernels/formats/widen.h"
#include "kernels/gemv/plain_rows.h"
#include "kernels/primitives/global_memory.h"

namespace gs {

template <Format kWeights, int kTileTokens>
class PackedProduct {
  using Codec = PackedCodec<kWeights>;
  static constexpr int kStepsPerBlock = 4;
  static constexpr int kPairs = 8;  // of each row in a step, 8 apart along K

 public:
  static constexpr int kRows = kGemvTeamRows;
  static constexpr int kTokens = kTileTokens;
  static constexpr int kStepsInFlight = gemv_steps_in_flight(kWeights);
  static constexpr int kLongestRun = kStepsPerBlock;

  struct Loaded {
    Words<4> codes;
    typename Codec::Scales scales;
  };

  GS_DEVICE PackedProduct(const GemvArgs& args, int64_t batch, int64_t unit, int token)
      : x_(args.operands.x),
        x_row_(row_start<16>(x_, batch, token)),
        tokens_(static_cast<int>(args.operands.m) - token),
        k_(static_cast<int>(args.operands.k)),
        row_pair_(static_cast<int>(unit & 31)) {
    const Matrix& weights = args.operands.weights;
    const PackedLayout layout = {
        PackedFormat::of(kWeights, x_.format, weights.group_size, weights.has_zero_points != 0), args.units.order, k_};
    const uint8_t* matrix = static_cast<const uint8_t*>(weights.data) + batch * weights.batch_stride;
    format_ = layout.format;
    blocks_ = matrix + layout.block_offset(unit >> 5, 0);
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      const int64_t tile_row = (unit >> 5) * kPackedRows + row_in_tile(row_pair_, slot);
      factors_[slot] = Codec::row_factor(matrix, layout.row_factors_offset(), tile_row);
    }
  }

  GS_DEVICE int steps() const { return (k_ + kPackedK - 1) / kPackedK * kStepsPerBlock; }

  GS_DEVICE Loaded load(uint32_t step) const {
    const uint8_t* block = blocks_ + uint64_t{step / kStepsPerBlock} * static_cast<uint32_t>(format_.block_bytes());
    return {ptx::load_streaming<4>(block + 16 * (kStepsPerBlock * row_pair_ + step % kStepsPerBlock)),
            Codec::load_scales(format_, block, row_pair_)};
  }

  GS_DEVICE void add(const Loaded& loaded, uint32_t step, float (&sums)[kTokens][kRows]) const {
    float w[kRows][2 * kPairs];
    if (format_.type == Format::kFp16) {
      widen_weights<Format::kFp16>(loaded, w);
    } else {
      widen_weights<Format::kBf16>(loaded, w);
    }
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      if (token > 0 && token >= tokens_) break;
      float x[2 * kPairs];
      read_x(token, static_cast<int>(step / kStepsPerBlock * kPackedK + step % kStepsPerBlock * 2), x);
#pragma unroll
      for (int i = 0; i < 2 * kPairs * kRows; ++i) {
        sums[token][i % kRows] = fmaf(x[i / kRows], w[i % kRows][i / kRows], sums[token][i % kRows]);
      }
    }
  }

  GS_DEVICE float factor(int slot) const { return factors_[slot]; }

 private:
  template <Format kType>
  GS_DEVICE static void widen_weights(const Loaded& loaded, float (&w)[kRows][2 * kPairs]) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      uint32_t pairs[4];
      Codec::decode(kType, loaded.codes.at[word], word, loaded.scales, pairs);
#pragma unroll
      for (int i = 0; i < 8; ++i) w[i / 2 % 2][4 * word + i / 4 * 2 + i % 2] = pair_half(kType, pairs[i / 2], i % 2);
    }
  }

  // The weights' padding along K is finite, so zeros here cancel it.
  GS_DEVICE void read_x(int token, int k, float (&values)[2 * kPairs]) const {
    const uint32_t* first = reinterpret_cast<const uint32_t*>(x_row_ + (token * x_.row_stride + k) * 2);
    uint32_t pairs[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) pairs[i] = 8 * i < k_ - k ? first[4 * i] : 0;
    widen_halves(format_.type, pairs, values);
  }

  const Matrix& x_;
  const uint8_t* x_row_;
  int tokens_;  // may be more than kTokens
  int k_;
  int row_pair_;
  PackedFormat format_;
  const uint8_t* blocks_;  // of the unit's row tile
  float factors_[kRows];
};

}  // namespace gs
