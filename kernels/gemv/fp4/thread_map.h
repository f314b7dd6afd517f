// Where a thread stands in the FP4 GEMV, and which rows an item gives it.
#pragma once

#include "kernels/gemv/fp4/shape.h"

namespace gs {

struct Fp4Place {
  int batch;
  int token;
  int first_row;  // of the team's unit; it may be past N
};

struct Fp4ThreadMap {
  const Fp4GemvArgs& args;

  GS_DEVICE int team_threads() const { return 1 << args.team_log2; }
  GS_DEVICE int place_in_team() const { return static_cast<int>(threadIdx.x) & (team_threads() - 1); }
  GS_DEVICE int threads_log2() const { return max(args.team_log2, 5); }
  GS_DEVICE int place_in_block() const { return static_cast<int>(threadIdx.x) >> threads_log2(); }

  // Blocks run fastest, so that a last, partial round of items is spread over all SMs.
  GS_DEVICE int first_item() const { return static_cast<int>(place_in_block() * gridDim.x + blockIdx.x); }
  GS_DEVICE int between_items() const { return static_cast<int>(gridDim.x) * (kGemvThreads >> threads_log2()); }

  // Tokens run fastest, so that they find the weights in the L2.
  GS_DEVICE Fp4Place place_of(int item) const {
    const int rest = args.tokens.quotient(item);
    const int team = static_cast<int>(threadIdx.x % 32) >> args.team_log2;
    const int unit = (args.items_per_token.remainder(rest) << (threads_log2() - args.team_log2)) + team;
    return {args.items_per_token.quotient(rest), args.tokens.remainder(item),
            args.units.ungated_channel(kFp4Rows, unit, 0)};
  }
};

}  // namespace gs
