// The tile map of a grouped product, from the caller's row counts. It also looks for bad counts and row indices.
#include "kernels/moe/tile_map.h"
#include "kernels/primitives/pdl.h"

namespace gs {
namespace {

// A negative count is 0, and rows past the last are dropped.
GS_DEVICE void read_counts(const TileMapArgs& args, const OwnExperts& own, int32_t* counts) {
  int64_t rows = 0;
  bool is_bad = false;
  for (int expert = own.begin; expert < own.end; ++expert) {
    const int32_t count = args.counts != nullptr ? args.counts[expert] : args.host_counts[expert];
    is_bad |= count < 0;
    counts[expert] = max(count, 0);
    rows += counts[expert];
  }
  const Prefix prefix = block_prefix(rows);
  auto left = static_cast<int32_t>(prefix.before < args.max_rows ? args.max_rows - prefix.before : 0);
  for (int expert = own.begin; expert < own.end; ++expert) {
    counts[expert] = min(counts[expert], left);
    left -= counts[expert];
  }
  if (is_bad || prefix.total > args.max_rows) flag_bad_index(args.flags);
}

GS_DEVICE void check_rows(const RowMap& map, int32_t rows, uint32_t* flags) {
  if (map.rows == nullptr || flags == nullptr) return;
  bool is_bad = false;
  for (int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; row < rows;
       row += int64_t{gridDim.x} * blockDim.x) {
    is_bad |= map.at(static_cast<int32_t>(row)) < 0;
  }
  if (is_bad) flag_bad_index(flags);
}

}  // namespace
}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kSortThreads, 1)
    GS_ENTRY(const __grid_constant__ gs::TileMapArgs args) {
  using namespace gs;
  extern __shared__ int32_t counts[];
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();

  const OwnExperts own(args.experts);
  read_counts(args, own, counts);
  __syncthreads();
  const int32_t rows = lay_out_tiles(counts, own, args.map, nullptr);
  reset_work_counters(args.work_counters);
  check_rows(args.x_rows, rows, args.flags);
  check_rows(args.bias_rows, rows, args.flags);
}
