// One pass of packing BF16 weights, on any grid. A warp is a block's team, and a CTA a matrix's.
#include "kernels/pack/lossless_jobs.h"
#include "kernels/primitives/grid_stride.h"

namespace gs {

static_assert(LosslessPackJob::kNumberers == kJobThreads);

GS_DEVICE void number_matrices(const LosslessPackJob& job) {
  __shared__ uint64_t sums[kJobThreads];
  for (int64_t part = blockIdx.x; part < job.batch; part += gridDim.x) {
    sums[threadIdx.x] = job.count_slots(part, threadIdx.x);
    __syncthreads();
    job.number_slots(part, threadIdx.x, sums);
    __syncthreads();
  }
}

GS_DEVICE void visit_blocks(const LosslessPackJob& job) {
  constexpr int kRowPairs = LosslessPackJob::kRowPairs;
  __shared__ __align__(16) uint8_t counts[kJobThreads / kRowPairs][kRowPairs];
  for_each_index(job.blocks() * kRowPairs, [&](int64_t index) {
    const auto block = job.block_at(index / kRowPairs);
    if (job.is_refused(block)) return;
    const int row_pair = threadIdx.x % kRowPairs;
    LosslessRowPair pair;
    counts[threadIdx.x / kRowPairs][row_pair] = job.analyse(block, row_pair, pair);
    __syncwarp();
    job.finish(block, row_pair, pair, counts[threadIdx.x / kRowPairs]);
    __syncwarp();
  });
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, 2)
    GS_ENTRY(const __grid_constant__ gs::LosslessPackJob job) {
  if (job.pass == gs::LosslessPackJob::Pass::kNumber) {
    gs::number_matrices(job);
  } else {
    gs::visit_blocks(job);
  }
}
