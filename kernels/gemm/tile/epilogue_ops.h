// Scales, bias and the nonlinearity, applied to a subtile in registers. Options are branches that every thread takes
// alike, each around a whole subtile.
#pragma once

#include "kernels/gemm/tile/scale_bias.h"
#include "kernels/gemm/tile/subtile.h"

namespace gs {

// `for_each_subtile` calls its argument with a coordinate and a subtile, for one subtile or for many: an option is one
// branch around them all. The addition is never fused, so that every copy of this code gives the same bits.
template <class Subtiles>
GS_DEVICE void apply_scale_bias_to(const TileArgs& args, const Subtiles& for_each_subtile, bool adds_bias = true) {
  const ScaleBias& scale_bias = *shared_at<ScaleBias>(args.shared.scale_bias);
  const auto for_each_value = [&](const auto& body) {
    for_each_subtile([&](const SubtileCoord& coord, Subtile& subtile) {
#pragma unroll
      for (int i = 0; i < Subtile::kValues; ++i) {
        body(subtile.values[i], coord.own_row + Subtile::row_offset(i), coord.own_token + Subtile::token_offset(i));
      }
    });
  };
  if (args.has_row_scale_bias != 0)
    for_each_value([&](float& value, int row, int) { value *= scale_bias.row_scales[row]; });
  if (has_token_scales(args))
    for_each_value([&](float& value, int, int token) { value *= scale_bias.token_scales[token]; });
  if (adds_bias && has_row_bias(args.epilogue)) {
    for_each_value([&](float& value, int row, int) { value = __fadd_rn(value, scale_bias.row_biases[row]); });
  }
}

GS_DEVICE void apply_scale_bias(const TileArgs& args, const SubtileCoord& coord, Subtile& subtile,
                                bool adds_bias = true) {
  apply_scale_bias_to(
      args, [&](const auto& body) { body(coord, subtile); }, adds_bias);
}

// A bias by token or by element. The values queue through it in fours, which keeps its addresses few.
template <class Tokens, class Args>
GS_DEVICE void add_token_bias(const Args& args, const WorkItem& item, const SubtileCoord& coord, Subtile& subtile) {
  const Epilogue& epilogue = args.core.epilogue;
  const float beta = scalar_or_one(epilogue.beta);
  if (beta == 0) return;
#pragma unroll 1
  for (int first = 0; first < Subtile::kValues; first += 4) {
    float biased[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = min(item.token + coord.own_token + Subtile::token_offset(first + i), item.token_end - 1);
      const int row = nearest_row(args.core.rows, item.row + coord.own_row + Subtile::row_offset(first + i));
      const int bias_row = Tokens::bias_row(args, item, token);
      const float bias = bias_at(epilogue, bias_index(epilogue, item.weight_batch, max(bias_row, 0), row));
      biased[i] = bias_row < 0 ? subtile.values[i] : fmaf(beta, bias, subtile.values[i]);
    }
#pragma unroll
    for (int i = 0; i < Subtile::kValues; ++i) {
      subtile.values[i] = i + 4 < Subtile::kValues ? subtile.values[(i + 4) % Subtile::kValues] : biased[i % 4];
    }
  }
}

GS_DEVICE void apply_swiglu(const Epilogue& epilogue, Subtile& subtile) {
#pragma unroll
  for (int pair = 0; pair < Subtile::kValues / 2; ++pair) {
    float* first = subtile.values + Subtile::first_of_pair(pair);
    *first = activate_pair(epilogue, Nonlinearity::kSwiglu, *first, first[Subtile::kPartner]);
  }
}

// SwiGLU, which most models use, is unrolled. The rest share one copy of their code: the pairs queue through it.
GS_DEVICE void apply_nonlinearity(const Epilogue& epilogue, Subtile& subtile) {
  if (epilogue.nonlinearity == Nonlinearity::kSwiglu) return apply_swiglu(epilogue, subtile);
  constexpr int kPairs = Subtile::kValues / 2;
  const auto value = [&](int pair, int half) -> float& {
    return subtile.values[Subtile::first_of_pair(pair) + half * Subtile::kPartner];
  };
#pragma unroll 1
  for (int iteration = 0; iteration < kPairs; ++iteration) {
    float first = value(0, 0);
    float second = value(0, 1);
    if (is_gated(epilogue.nonlinearity)) {
      first = activate_pair(epilogue, epilogue.nonlinearity, first, second);
    } else {
      first = activate(epilogue, epilogue.nonlinearity, first);
      second = activate(epilogue, epilogue.nonlinearity, second);
    }
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      value(pair, 0) = pair + 1 < kPairs ? value((pair + 1) % kPairs, 0) : first;
      value(pair, 1) = pair + 1 < kPairs ? value((pair + 1) % kPairs, 1) : second;
    }
  }
}

template <class Tokens, class Args>
GS_DEVICE void apply_general_epilogue(const Args& args, const WorkItem& item, const SubtileCoord& coord,
                                      Subtile& subtile) {
  const Epilogue& epilogue = args.core.epilogue;
  apply_scale_bias(args.core, coord, subtile);
  if (epilogue.bias != nullptr && !has_row_bias(epilogue)) add_token_bias<Tokens>(args, item, coord, subtile);
  if (epilogue.nonlinearity != Nonlinearity::kNone || !isinf(epilogue.limit)) apply_nonlinearity(epilogue, subtile);
  if (epilogue.out_scale != nullptr) {
    const float scale = epilogue.out_scale[Tokens::out_scale_index(args, item)];
#pragma unroll
    for (float& value : subtile.values) value *= scale;
  }
}

}  // namespace gs
