// What the GEMV kernels share: a block's teams each sum one unit of weight rows over K, and the block finishes them.
//
// A Product knows the formats:
//   kRows, kTokens, kStepsInFlight
//   kLongestRun                          the most adjacent threads that should be of one team
//   Product(args, batch, unit, token)    for the tokens from `token` on
//   steps()                              how many K has
//   load(step)                           starts a step's loads and returns their registers
//   add(loaded, step, sums)              sums[token][row] += this step's products
//   factor(row)                          what a row's sums still lack
#pragma once

#include "kernels/args/gemv.h"
#include "kernels/epilogue/epilogue_math.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/pdl.h"

namespace gs {

// Threads are numbered by slice, then team, then place in a run. A run is summed by shuffles, and a team's runs through
// shared memory.
struct GemvThread {
  int run_log2;
  int teams_log2;

  GS_DEVICE int run() const { return static_cast<int>(threadIdx.x) >> run_log2; }
  GS_DEVICE int place_in_run() const { return static_cast<int>(threadIdx.x) & ((1 << run_log2) - 1); }
  GS_DEVICE int teams() const { return 1 << teams_log2; }
  GS_DEVICE int team() const { return run() & (teams() - 1); }
  GS_DEVICE int team_threads() const { return kGemvThreads >> teams_log2; }
  GS_DEVICE int place_in_team() const { return (run() >> teams_log2 << run_log2) + place_in_run(); }
  GS_DEVICE int slices() const { return team_threads() >> run_log2; }
};

template <class Product>
class GemvBlock {
  static constexpr int kRows = Product::kRows;
  static constexpr int kTokens = Product::kTokens;
  using Sums = float[kTokens][kRows];

 public:
  using RunSums = float[kGemvThreads / kGemvMinTeamThreads][kTokens][kRows];

  GS_DEVICE GemvBlock(const GemvArgs& args, RunSums& run_sums)
      : args_(args),
        run_sums_(run_sums),
        thread_{31 - __clz(min(kGemvThreads >> args.teams_log2, Product::kLongestRun)), args.teams_log2},
        batch_(args.tiles_on_y != 0 ? blockIdx.x : blockIdx.y) {}

  GS_DEVICE void run() const {
    const uint32_t tile = args_.tiles_on_y != 0 ? blockIdx.y : blockIdx.x;
    const uint32_t tiles = args_.tiles_on_y != 0 ? gridDim.y : gridDim.x;
    const int64_t begin = int64_t{tile} << args_.teams_log2;
    const int64_t end = tile + 1 == tiles ? args_.unit_count : begin + thread_.teams();
    for (int64_t first_unit = begin; first_unit < end; first_unit += thread_.teams()) {
      for (int token = 0; token < args_.operands.m; token += kTokens) {
        if (first_unit != begin || token != 0) __syncthreads();
        // A spare team repeats the last unit, so that whole warps shuffle.
        sum_runs(min(first_unit + thread_.team(), args_.unit_count - 1), token);
        __syncthreads();
        finish(first_unit, token);
      }
    }
  }

 private:
  GS_DEVICE void add_steps(const Product& product, Sums& sums) const {
    constexpr int kInFlight = Product::kStepsInFlight;
    const int steps = product.steps();
    const int stride = thread_.team_threads();
#pragma unroll 1
    for (int step = thread_.place_in_team(); step < steps; step += kInFlight * stride) {
      typename Product::Loaded loaded[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (step + i * stride < steps) loaded[i] = product.load(step + i * stride);
      }
      ptx::keep_loads_above();
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (step + i * stride < steps) product.add(loaded[i], step + i * stride, sums);
      }
    }
  }

  GS_DEVICE void sum_runs(int64_t unit, int token) const {
    const Product product(args_, batch_, unit, token);
    Sums sums = {};
    add_steps(product, sums);
#pragma unroll 1
    for (int distance = 1; distance < 1 << thread_.run_log2; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kTokens * kRows; ++i) {
        sums[i / kRows][i % kRows] += __shfl_xor_sync(0xFFFFFFFF, sums[i / kRows][i % kRows], distance);
      }
    }
    if (thread_.place_in_run() != 0) return;
#pragma unroll
    for (int i = 0; i < kTokens * kRows; ++i) {
      run_sums_[thread_.run()][i / kRows][i % kRows] = sums[i / kRows][i % kRows] * product.factor(i % kRows);
    }
  }

  GS_DEVICE float team_sum(int team, int token, int slot) const {
    float sum = 0;
#pragma unroll 1
    for (int slice = 0; slice < thread_.slices(); ++slice)
      sum += run_sums_[slice * thread_.teams() + team][token][slot];
    return sum;
  }

  GS_DEVICE void finish(int64_t first_unit, int first_token) const {
    const RowOrder& order = args_.units.order;
    const int tokens = min(kTokens, static_cast<int>(args_.operands.m) - first_token);
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < tokens * thread_.teams() * kRows; i += kGemvThreads) {
      const int slot = i % kRows;
      const int team = i / kRows & (thread_.teams() - 1);
      const int token = i / kRows >> thread_.teams_log2;
      const int64_t channel = args_.units.channel(kRows, first_unit + team, slot);
      if (channel >= order.channels || (order.gated && slot % 2 != 0)) continue;
      finish_output(args_.operands.epilogue, order, batch_, first_token + token, channel, team_sum(team, token, slot),
                    order.gated ? team_sum(team, token, slot + 1) : 0);
    }
  }

  const GemvArgs& args_;
  RunSums& run_sums_;
  GemvThread thread_;
  int64_t batch_;
};

template <class Product>
GS_DEVICE void run_gemv(const GemvArgs& args) {
  __shared__ typename GemvBlock<Product>::RunSums run_sums;
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();
  GemvBlock<Product>(args, run_sums).run();
}

}  // namespace gs
