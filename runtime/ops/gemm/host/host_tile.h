// One tile of a product on the CPU. It widens its tokens and weight rows to FP32, 128 along K at a time, and adds their
// dot products. That order is the same for every blocking and every M.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/args/gemm_operands.h"
#include "kernels/args/packed_layout.h"

namespace gs {

constexpr int kHostMaxBlock = 64;

struct HostBlocking {
  int tokens;
  int rows;  // tile rows: a multiple of 16, so that a gate and its up share a block
};

constexpr std::array<HostBlocking, 3> kHostBlockings = {{{8, 16}, {32, 32}, {64, 64}}};

struct HostTile {
  const GemmOperands& operands;
  int64_t x_batch;
  std::span<const int64_t> x_rows;  // -1 reads as zeros
  int64_t weight_batch;
  int64_t first_row;  // a tile row
  int rows;           // or as many as are left
};

struct HostSums {
  RowOrder order;
  int tokens;
  int64_t first_row;
  int rows;
  std::array<std::array<float, kHostMaxBlock>, kHostMaxBlock> values;  // by token, then row

  // Calls `finish(token of the tile, channel, first, second)`, with the sums as finish_output takes them.
  template <class Finish>
  void for_each_output(const Finish& finish) const {
    for (int i = 0; i < tokens; ++i) {
      for (int j = 0; j < rows; ++j) {
        const int64_t channel = order.channel_of(first_row + j);
        if (channel >= order.channels || (order.gated && j % 16 >= 8)) continue;
        finish(i, channel, values[i][j], order.gated ? values[i][j + 8] : 0);
      }
    }
  }
};

void multiply_on_host(const HostTile& tile, HostSums& sums);

// Of one whole task, for the cost model.
double estimate_host_tile_us(Format activations, Format weights, int64_t k, double tokens, int rows);

}  // namespace gs
