// The epilogue's scales and bias by row and by token. One warp loads them into shared memory during the main loop,
// so that the consumers never wait for global memory.
#pragma once

#include "kernels/epilogue/epilogue_math.h"
#include "kernels/formats/packed.h"
#include "kernels/gemm/tile/tile.h"

namespace gs {

struct alignas(16) ScaleBias {
  float row_scales[Tile::kRows];
  float row_biases[Tile::kRows];
  float token_scales[Tile::kTokens];
};

GS_DEVICE bool has_token_scales(const TileArgs& args) {
  return (Tile::kQuantizesTokens && !Tile::kHasBlockScales) || args.epilogue.token_scales.values != nullptr;
}
GS_DEVICE bool has_scale_bias(const TileArgs& args) { return args.has_row_scale_bias != 0 || has_token_scales(args); }

GS_DEVICE bool has_row_bias(const Epilogue& epilogue) {
  return epilogue.bias != nullptr && epilogue.bias_token_stride == 0;
}

// Without a branch, so that the loads of several calls can be in flight together: FP32 is read as two halves.
GS_DEVICE float bias_at(const Epilogue& epilogue, int64_t index) {
  const int wide = epilogue.bias_format == Format::kFp32 ? 1 : 0;
  const uint16_t* halves = static_cast<const uint16_t*>(epilogue.bias) + (index << wide);
  const uint16_t high = halves[wide];
  const float widened = float_from_bits(static_cast<uint32_t>(high) << 16 | halves[0] * wide);
  return epilogue.bias_format == Format::kFp16 ? fp16_to_float(high) : widened;
}

template <Format kWeights>
GS_DEVICE float decoded_row_factor(const TileArgs& args, int batch, int tile_row) {
  if constexpr (Tile::kDecodes) {
    return PackedCodec<kWeights>::row_factor(args.packed.data + batch * args.packed.batch_stride,
                                             args.packed.row_factors_offset,
                                             min(tile_row, args.packed.row_tiles * kPackedRows - 1));
  } else {
    return 1;
  }
}

// `Tokens` is a class of token_rows.h. Each pass has a lane's loads in flight together: their latency is on the path of
// a short kernel.
template <class Tokens, class Args>
GS_DEVICE void load_epilogue_vectors(const Args& args, const WorkItem& item, int lane) {
  const TileArgs& core = args.core;
  const Epilogue& epilogue = core.epilogue;
  ScaleBias& scale_bias = *shared_at<ScaleBias>(core.shared.scale_bias);
  const float alpha = factor_at(epilogue.alpha, item.weight_batch, 0);
  constexpr int kPassRows = Tile::kRows % 64 == 0 ? 2 : 1;
#pragma unroll 1
  for (int first = lane; first < (Tile::kRows > Tile::kTokens ? Tile::kRows : Tile::kTokens); first += 32 * kPassRows) {
    float row_scales[kPassRows];
    float token_scales[kPassRows];
#pragma unroll
    for (int i = 0; i < kPassRows; ++i) {
      const int at = first + 32 * i;
      row_scales[i] = factor_at(epilogue.channel_scales, item.weight_batch, nearest_row(core.rows, item.row + at)) *
                      decoded_row_factor<Tile::kWeights>(core, item.weight_batch, item.row + at);
      token_scales[i] = 1;
      if (has_token_scales(core)) {
        const int source = Tokens::source_row(args, item, min(item.token + at, item.token_end - 1));
        const bool exists = !Tokens::kGathers || source >= 0;
        if (exists) token_scales[i] = factor_at(epilogue.token_scales, item.token_batch, source);
      }
    }
#pragma unroll
    for (int i = 0; i < kPassRows; ++i) {
      const int at = first + 32 * i;
      if (at < Tile::kRows) scale_bias.row_scales[at] = alpha * row_scales[i];
      if (at < Tile::kTokens) scale_bias.token_scales[at] = token_scales[i];
    }
  }
  if (!has_row_bias(epilogue)) return;
  const float beta = scalar_or_one(epilogue.beta);
#pragma unroll 2
  for (int at = lane; at < Tile::kRows; at += 32) {
    const int row = nearest_row(core.rows, item.row + at);
    const float bias = bias_at(epilogue, bias_index(epilogue, item.weight_batch, 0, row));
    scale_bias.row_biases[at] = beta == 0 ? -0.0F : beta * bias;  // adding -0 changes no value
  }
}

// By one warp. The caller orders it after the last item's epilogue, and before this one's.
template <class Tokens, class Args>
GS_DEVICE void load_scale_bias(const Args& args, const WorkItem& item, int lane) {
  load_epilogue_vectors<Tokens>(args, item, lane);
  Tokens::fold_scales(args, item, lane);
}

}  // namespace gs
