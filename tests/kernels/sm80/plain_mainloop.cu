// The shared tile code under the plainest main loop that sm_80 can have: one stage, by cp.async and mma.sync, with BF16
// operands. It is compiled and never run. The file that includes it sets the knobs' macros and GS_GROUPED.
#include "kernels/gemm/tile/dense_scheduler.h"
#include "kernels/gemm/tile/epilogue.h"
#include "kernels/gemm/tile/grouped_scheduler.h"
#include "kernels/gemm/tile/token_rows.h"
#include "kernels/primitives/cp_async.h"
#include "kernels/primitives/mma_sync.h"

namespace gs {

constexpr int Tile::kThreads = 32 * Tile::kConsumerWarps;

struct PlainArgs : TileArgs {
  Matrix x;
  Matrix weights;
};

// `row_of` gives the matrix's row for a row of the stage, or -1 for zeros.
template <int kRows, class RowOf>
GS_DEVICE void load_stage(int stage, const Matrix& matrix, int batch, int step, const RowOf& row_of) {
  for (int at = static_cast<int>(threadIdx.x); at < kRows * 8; at += Tile::kThreads) {
    const int row = row_of(at / 8);
    const int64_t index = batch * matrix.batch_stride + row * matrix.row_stride + step * Tile::kChunkK + at % 8 * 8;
    ptx::cp_async_16_or_zero(shared_address(stage + at * 16), static_cast<const uint16_t*>(matrix.data) + index,
                             row < 0);
  }
}

GS_DEVICE void multiply_stage(const SharedLayout& shared, const Consumer& consumer, Accumulators& acc) {
  const uint32_t side_a = shared_address(Tile::kWeightsOnA ? shared.weights : shared.tokens);
  const uint32_t side_b = shared_address(Tile::kWeightsOnA ? shared.tokens : shared.weights);
  const int lane = consumer.lane();
#pragma unroll 1
  for (int byte = 0; byte < kChunkBytes; byte += 64) {
#pragma unroll
    for (int block = 0; block < Tile::kMBlocks; ++block) {
      const int row = consumer.first_on_a(block) + 16 * consumer.warp() + lane % 16;
      uint32_t a[2][4];
      for (int half = 0; half < 2; ++half) {
        ptx::ldmatrix(side_a + row * kChunkBytes + byte + 32 * half + lane / 16 * 16, a[half]);
      }
#pragma unroll
      for (int group = 0; group < Tile::kN / 8; ++group) {
        uint32_t b[4];
        ptx::ldmatrix(side_b + (8 * group + lane % 8) * kChunkBytes + byte + lane / 8 * 16, b);
        for (int half = 0; half < 2; ++half) ptx::mma_sync<Tile::kType>(acc[block] + 4 * group, a[half], b + 2 * half);
      }
    }
  }
}

template <class Scheduler, class Rows, class Args>
GS_DEVICE void run_plain_gemm(const Args& args) {
  const PlainArgs& core = args.core;
  const int warp = uniform(static_cast<int>(threadIdx.x / 32));
  const Consumer consumer = Consumer::in_warp(warp);
  Scheduler scheduler(args);
  __syncthreads();
  for (WorkItem item; scheduler.next(args, item); __syncthreads()) {
    if (warp == 0 && has_scale_bias(core)) load_scale_bias<Rows>(args, item, consumer.lane());
    Accumulators acc = {};
    for (int step = item.step_begin; step < item.step_end; ++step) {
      __syncthreads();
      load_stage<Tile::kRows>(core.shared.weights, core.weights, item.weight_batch, step,
                              [&](int row) { return nearest_row(core.rows, item.row + row); });
      load_stage<Tile::kTokens>(core.shared.tokens, core.x, item.token_batch, step, [&](int row) {
        return item.token + row < item.token_end ? Rows::source_row(args, item, item.token + row) : -1;
      });
      ptx::cp_async_wait_all();
      __syncthreads();
      multiply_stage(core.shared, consumer, acc);
    }
    __syncthreads();
    if (fixup_tile(scheduler, args, consumer, item, acc)) {
      TileEpilogue<Scheduler, Rows, DirectStore, Args>(args, consumer, item, kAllSubtiles).run(acc);
    }
  }
}

}  // namespace gs

#if GS_GROUPED
using Args = gs::GroupedKernelArgs<gs::PlainArgs>;

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, 1) GS_ENTRY(const __grid_constant__ Args args) {
  using Scheduler = gs::GroupedScheduler<Args, 0>;
  Scheduler::init(args);
  gs::run_plain_gemm<Scheduler, gs::GroupedRows>(args);
}
#else
using Args = gs::DenseKernelArgs<gs::PlainArgs>;

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, 1) GS_ENTRY(const __grid_constant__ Args args) {
  gs::run_plain_gemm<gs::DenseScheduler<Args>, gs::DenseRows>(args);
}
#endif
