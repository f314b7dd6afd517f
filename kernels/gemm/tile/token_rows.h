// Which rows of x, of its scales and of the bias belong to a row of the output. A main loop's token loader derives from
// one of these. `Args` is the kernel's own struct, whose `core` is its TileArgs.
#pragma once

#include "kernels/gemm/tile/grouped_scheduler.h"
#include "kernels/gemm/tile/scale_bias.h"

namespace gs {

struct DenseRows {
  static constexpr bool kGathers = false;

  // The row of x and of its scales. With kGathers, -1 is a row of zeros that has no scales.
  template <class Args>
  GS_DEVICE static int source_row(const Args& /*args*/, const WorkItem& /*item*/, int token) {
    return token;
  }

  // -1 for none.
  template <class Args>
  GS_DEVICE static int bias_row(const Args& /*args*/, const WorkItem& /*item*/, int token) {
    return token;
  }

  template <class Args>
  GS_DEVICE static int out_scale_index(const Args& /*args*/, const WorkItem& /*item*/) {
    return 0;
  }

  // Multiplies further factors into the ScaleBias entries that this lane wrote.
  template <class Args>
  GS_DEVICE static void fold_scales(const Args& /*args*/, const WorkItem& /*item*/, int /*lane*/) {}
};

struct GroupedRows {
  static constexpr bool kGathers = true;

  template <class Args>
  GS_DEVICE static int source_row(const Args& args, const WorkItem& /*item*/, int token) {
    if (sums_experts_in_cluster(args)) return token * args.token_sum.top_k + ptx::rank_in_cluster();
    return args.x_rows.at(token);
  }

  template <class Args>
  GS_DEVICE static int bias_row(const Args& args, const WorkItem& /*item*/, int token) {
    return args.bias_rows.at(token);
  }

  template <class Args>
  GS_DEVICE static int out_scale_index(const Args& /*args*/, const WorkItem& item) {
    return item.weight_batch;
  }

  template <class Args>
  GS_DEVICE static void fold_scales(const Args& args, const WorkItem& item, int lane) {
    ScaleBias& scale_bias = *shared_at<ScaleBias>(args.core.shared.scale_bias);
    if (args.gate_scales != nullptr) {
      const bool is_gate = (lane / 8 % 2 == 1) == (args.core.epilogue.gate_order == GateOrder::kLast);
      const float scale = factor_at({is_gate ? args.gate_scales : args.up_scales, 1, 0}, item.weight_batch, 0);
#pragma unroll 1
      for (int at = lane; at < Tile::kRows; at += 32) scale_bias.row_scales[at] *= scale;
    }
    if (args.x_weights == nullptr) return;
#pragma unroll 1
    for (int at = lane; at < item.token_end - item.token; at += 32) {
      const int source = source_row(args, item, item.token + at);
      if (source >= 0) scale_bias.token_scales[at] *= args.x_weights[source];
    }
  }
};

}  // namespace gs
