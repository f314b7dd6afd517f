// A stable counting sort of the slots by expert, and the tile map, in one launch.
//
// Each ranking warp places one run of consecutive slots. To know where its runs start, every block counts all the
// slots for itself: that is cheaper than a second launch, and no block waits for another.
#include "kernels/moe/tile_map.h"
#include "kernels/primitives/pdl.h"

namespace gs {
namespace {

class SlotSorter {
 public:
  GS_DEVICE SlotSorter(const SortArgs& args, int32_t* shared) : args_(args), table_(shared) {
    const uint32_t runs = gridDim.x * args.ranking_warps;
    run_length_ = ((args.slot_count + runs - 1) / runs + kLanes - 1) / kLanes * kLanes;
    for (int i = threadIdx.x; i < (args.ranking_warps + 2) * args.slots.experts; i += blockDim.x) table_[i] = 0;
  }

  GS_DEVICE void count() const {
    if (is_ranking())
      tally(run_start(warp_index()), run_start(warp_index() + 1), lane_index(), kLanes, run(warp_index()));
    tally(0, run_start(0), threadIdx.x, blockDim.x, earlier());
    tally(run_start(args_.ranking_warps), args_.slot_count, threadIdx.x, blockDim.x, totals());
  }

  // Afterwards a run's entry is its first row within the expert, and `totals` holds the experts' first rows.
  GS_DEVICE void lay_out() const {
    const OwnExperts own(args_.slots.experts);
    for (int expert = own.begin; expert < own.end; ++expert) {
      int32_t rows = earlier()[expert];
      for (int warp = 0; warp < args_.ranking_warps; ++warp) {
        const int32_t count = run(warp)[expert];
        run(warp)[expert] = rows;
        rows += count;
      }
      totals()[expert] += rows;
    }
    if (args_.second_map.bands != nullptr) {
      lay_out_tiles(totals(), own, args_.second_map, nullptr);
      __syncthreads();
    }
    lay_out_tiles(totals(), own, args_.map, totals());
  }

  GS_DEVICE void place() const {
    if (!is_ranking()) return;
    int32_t* next = run(warp_index());
    const uint32_t end = run_start(warp_index() + 1);
    for (uint32_t first = run_start(warp_index()); first < end; first += kLanes) {
      const uint32_t slot = first + lane_index();
      const int32_t id = slot < end ? args_.slots.ids[slot] : -1;
      const int32_t expert = args_.slots.local(id);
      const uint32_t same = __match_any_sync(kWholeWarp, expert);
      const int rank = __popc(same & ((1U << lane_index()) - 1));
      const int32_t row = expert >= 0 ? totals()[expert] + next[expert] + rank : -1;
      __syncwarp();
      if (expert >= 0 && rank == 0) next[expert] += __popc(same);
      __syncwarp();
      if (slot < end) args_.row_of_slot[slot] = row;
      if (row >= 0) args_.token_of_row[row] = slot / args_.top_k;
      if (args_.slots.is_bad(id)) flag_bad_index(args_.flags);
    }
  }

 private:
  GS_DEVICE bool is_ranking() const { return warp_index() < args_.ranking_warps; }
  GS_DEVICE int32_t* earlier() const { return table_; }
  GS_DEVICE int32_t* totals() const { return table_ + args_.slots.experts; }
  GS_DEVICE int32_t* run(int warp) const { return table_ + (warp + 2) * args_.slots.experts; }

  GS_DEVICE uint32_t run_start(int warp) const {
    const int64_t start = (int64_t{blockIdx.x} * args_.ranking_warps + warp) * run_length_;
    return start < args_.slot_count ? start : args_.slot_count;
  }

  GS_DEVICE void tally(uint32_t begin, uint32_t end, uint32_t thread, uint32_t threads, int32_t* counts) const {
    constexpr int kInFlight = 8;
    for (uint32_t slot = begin + thread; slot < end; slot += kInFlight * threads) {
      int32_t ids[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) ids[i] = slot + i * threads < end ? args_.slots.ids[slot + i * threads] : -1;
#pragma unroll
      for (const int32_t id : ids) {
        const int32_t expert = args_.slots.local(id);
        if (expert >= 0) atomicAdd(counts + expert, 1);
      }
    }
  }

  const SortArgs& args_;
  int32_t* table_;
  uint32_t run_length_;
};

}  // namespace
}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kSortThreads, 1) GS_ENTRY(const __grid_constant__ gs::SortArgs args) {
  using namespace gs;
  extern __shared__ int32_t table[];
  ptx::pdl_launch_dependents();
  const SlotSorter sorter(args, table);
  __syncthreads();
  ptx::pdl_wait();

  sorter.count();
  reset_work_counters(args.work_counters);
  __syncthreads();
  sorter.lay_out();
  __syncthreads();
  sorter.place();
}
