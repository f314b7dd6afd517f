// Each step of a layer or a grouped product on the CPU, from the arguments that its kernel takes.
#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/epilogue/grouped_epilogue.h"
#include "runtime/ops/gemm/host/host_tile.h"
#include "runtime/ops/moe/steps/small_kernels.h"

namespace gs {
namespace {

using ExpertTable = std::array<int32_t, kMaxExperts>;

void flag_bad_index_if(bool is_bad, uint32_t* flags) {
  if (is_bad && flags != nullptr) std::atomic_ref(*flags).fetch_or(kFlagBadIndex);
}

// Writes the tile map, replaces each count by the expert's first row, and returns the rows in all.
int32_t lay_out_on_host(ExpertTable& counts, int32_t experts, const TileMap& map) {
  int32_t row = 0;
  int32_t tile = 0;
  for (int32_t expert = 0; expert < experts; ++expert) {
    const Band whole = {expert, row, row + counts[expert], tile};
    for (int32_t i = 0; i < ceil_div(counts[expert], map.tile_rows); ++i)
      map.bands[tile++] = band_of(whole, i, map.tile_rows);
    counts[expert] = row;
    row = whole.row_limit;
  }
  std::fill(map.bands + tile, map.bands + map.tiles, Band{-1, 0, 0, 0});
  return row;
}

}  // namespace

void run_on_host(Device& /*device*/, const SortArgs& args) {
  ExpertTable next = {};
  for (int32_t slot = 0; slot < args.slot_count; ++slot) {
    if (const int32_t expert = args.slots.local(args.slots.ids[slot]); expert >= 0) ++next[expert];
  }
  lay_out_on_host(next, args.slots.experts, args.map);
  for (int32_t slot = 0; slot < args.slot_count; ++slot) {
    const int32_t expert = args.slots.local(args.slots.ids[slot]);
    flag_bad_index_if(args.slots.is_bad(args.slots.ids[slot]), args.flags);
    args.row_of_slot[slot] = expert >= 0 ? next[expert]++ : -1;
    if (expert >= 0) args.token_of_row[args.row_of_slot[slot]] = slot / args.top_k;
  }
}

void run_on_host(Device& /*device*/, const TileMapArgs& args) {
  ExpertTable counts = {};
  int32_t left = args.max_rows;
  for (int32_t expert = 0; expert < args.experts; ++expert) {
    const int32_t count = args.counts != nullptr ? args.counts[expert] : args.host_counts[expert];
    counts[expert] = std::clamp(count, 0, left);
    left -= counts[expert];
    flag_bad_index_if(counts[expert] != count, args.flags);
  }
  const int32_t rows = lay_out_on_host(counts, args.experts, args.map);
  for (int32_t row = 0; row < rows; ++row) {
    flag_bad_index_if(args.x_rows.at(row) < 0 || args.bias_rows.at(row) < 0, args.flags);
  }
}

void run_on_host(Device& device, const GenericGroupedArgs& args) {
  const GroupedProduct& product = args.product;
  const GemmOperands& dense = product.dense;
  const int block_rows = std::max(args.map.tile_rows, 16);
  const int64_t blocks =
      ceil_div(RowOrder::of(dense.n, dense.epilogue.nonlinearity, dense.epilogue.gate_order).tile_rows(), block_rows);
  device.parallel_for(args.map.tiles * blocks, [&](int64_t index) {
    const Band band = args.map.bands[index / blocks];
    if (band.expert < 0) return;
    const auto item = item_in(band, index, blocks, args.map.tile_rows);
    std::array<int64_t, kHostMaxBlock> held;
    const std::span x_rows(held.data(), item.row_limit - item.first_row);
    for (size_t i = 0; i < x_rows.size(); ++i) x_rows[i] = product.x_rows.at(item.first_row + static_cast<int32_t>(i));
    HostSums sums;
    multiply_on_host({dense, 0, x_rows, band.expert, item.weight_tile * block_rows, block_rows}, sums);
    sums.for_each_output([&](int token, int64_t channel, float first, float second) {
      if (channel >= product.out_channels) return;
      finish_grouped_output(product, sums.order, band.expert, item.first_row + token,
                            static_cast<int32_t>(x_rows[token]), channel, first, second);
    });
  });
}

void run_on_host(Device& device, const FinalizeArgs& args) {
  device.parallel_for(args.tokens, [&](int64_t token) {
    for (int64_t column = 0; column < args.hidden; ++column) {
      float sum = 0;
      for (int64_t slot = token * args.top_k; slot < (token + 1) * args.top_k; ++slot) {
        const int64_t row = args.row_of_slot[slot];
        if (row < 0) continue;
        sum += (args.weights != nullptr ? args.weights[slot] : 1) *
               load_as_float(args.rows, expert_row_format(args.format), row * args.row_stride + column);
      }
      args.out[token * args.out_stride + column] = float_to_half(args.format, sum);
    }
  });
}

}  // namespace gs
