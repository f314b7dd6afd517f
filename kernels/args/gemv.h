// The parameter of the GEMV kernels, and how they share out the weight rows.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/args/packed_layout.h"

namespace gs {

constexpr int kGemvThreads = 256;
constexpr int kGemvMaxTokens = 16;
constexpr int kGemvTeamRows = 2;
constexpr int kGemvMinTeamThreads = 4;

// Values along K that a thread takes from each of its rows at a time.
GS_PORTABLE constexpr int gemv_step(Format weights) { return is_16_bit(weights) ? 8 : 16; }

// Steps that a thread loads before it uses the first.
GS_PORTABLE constexpr int gemv_steps_in_flight(Format weights) { return is_four_bit(weights) ? 4 : 2; }

// A team of threads splits K over one "unit" of weight rows. Gated, those are one channel's two. Otherwise they lie
// 2^spread_log2 apart, as the weights' layout keeps them together: 8 when packed, and 32 for 128x4 scales.
struct GemvUnits {
  RowOrder order;
  int32_t spread_log2;

  GS_PORTABLE constexpr int64_t count(int team_rows) const {
    if (order.gated) return order.channels;
    const int64_t spread = int64_t{1} << spread_log2;
    const int64_t rest = order.channels % (spread * team_rows);
    return (order.channels - rest) / team_rows + (rest < spread ? rest : spread);
  }

  template <class Index>
  GS_PORTABLE constexpr Index ungated_channel(int team_rows, Index unit, int slot) const {
    const Index band = unit >> spread_log2;
    return unit + ((band * (team_rows - 1) + slot) << spread_log2);
  }

  // The channel of a unit's row. Only for the first is it sure to be below order.channels.
  GS_PORTABLE constexpr int64_t channel(int team_rows, int64_t unit, int slot) const {
    return order.gated ? unit : ungated_channel(team_rows, unit, slot);
  }
};

struct GemvArgs {
  GemmOperands operands;
  GemvUnits units;
  int64_t unit_count;  // the last tile takes all that are left
  int32_t teams_log2;  // per block
  int32_t tiles_on_y;  // the batch is on the grid's other dimension
};

}  // namespace gs
