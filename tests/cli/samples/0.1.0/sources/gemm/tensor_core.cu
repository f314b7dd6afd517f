// The tensor-core GEMM with a scheduler that finishes one tile of tokens before it starts the next.
#include "gemm/tensor_core/kernel.h"
#include "gemm/tensor_core/scheduler.h"

namespace gs {

class TokenMajorScheduler : public WholeTiles {
 public:
  static constexpr bool kMapEndsWithTokens = true;

  GS_DEVICE explicit TokenMajorScheduler(const DenseArgs& /*args*/) : tile_(ptx::cluster_index()) {}

  GS_DEVICE bool next(const DenseArgs& args, WorkItem& item) {
    const DenseSchedule& schedule = args.schedule;
    if (tile_ >= schedule.tiles) return false;
    const int row_tiles = (static_cast<int>(args.core.rows.tile_rows()) + Tile::kRows - 1) / Tile::kRows;
    const int in_batch = schedule.tiles_per_batch.remainder(tile_);
    item.weight_batch = item.token_batch = schedule.tiles_per_batch.quotient(tile_);
    item.row = in_batch % row_tiles * Tile::kRows;
    item.token = in_batch / row_tiles * Tile::kTokens;
    item.token_end = schedule.m;
    take_share_of_k(args.core, schedule.k_steps.value * schedule.has_k, item);
    tile_ += ptx::cluster_count();
    return true;
  }

 private:
  int tile_;
};

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::Tile::kThreads, gs::Tile::kMinBlocks)
    GS_ENTRY(const __grid_constant__ gs::DenseArgs args) {
  gs::run_tensor_core_gemm<gs::TokenMajorScheduler, gs::ContiguousTokens>(args);
}
