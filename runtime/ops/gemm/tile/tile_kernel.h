// The host's side of kernels/gemm/tile: what any tensor-core kernel accepts, and its arguments. A generation's folder
// makes the TileKernel and adds to both. Schedules are the callers' part.
#pragma once

#include "kernels/args/tensor_core_args.h"
#include "runtime/hardware/device_description.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/verdict.h"
#include "runtime/registry/families/tensor_core.h"
#include "runtime/registry/kernel.h"

namespace gs {

// One variant of one cubin, set up for one problem on one device.
struct TileKernel {
  const Kernel* kernel = nullptr;
  TileShape shape = {};
  PackedLayout packed = {};  // its `rows` hold for every format
  int threads = 0;
  Ring ring;
  int split_k = 1;
  int resident_blocks = 1;     // that an SM can hold
  int l2_promotion_bytes = 0;  // of loads by TMA
  Multicast multicast = Multicast::kNone;
  // The main loop's arithmetic for one stage, while this many warpgroups share the SM.
  double (*stage_cycles)(const TileShape& shape, double warpgroups, const KernelCosts& costs) = nullptr;
  // Without hardware clusters, the blocks that split K lie along grid.y and meet in the workspace.
  bool has_clusters = true;
  bool skips_missing_tokens = true;  // the main loop does, in a large tile that ends early

  int cluster_size() const { return multicast == Multicast::kNone ? split_k : 2; }
  int64_t k_steps() const { return ceil_div(packed.k, shape.tile_k); }
  int64_t row_tiles() const { return ceil_div(packed.rows.tile_rows(), shape.rows()); }
  int weight_stage_bytes() const { return shape.weight_stage_bytes(packed.format.block_bytes()); }

  Launch launch(Size clusters) const;

  // Of that workspace: the counters come first, and then the partial sums.
  Size split_k_counter_bytes(Size tiles) const;
  Size split_k_bytes(Size tiles) const;
};

int resident_blocks_of(const Kernel& kernel, int threads, int64_t shared_bytes, const DeviceDescription& device);

bool takes_formats(const TileShape& shape, const GemmSpec& spec);

// Whether a tile that `writes_fp8_blocks` can do so for this product.
bool gates_whole_fp8_blocks(const GemmSpec& spec);

// What a dense or a grouped call asks of a tile.
struct TileWork {
  double tokens = 0;          // that meet one matrix of weights, on average
  int most_narrow_tiles = 0;  // of under 64 tokens: more of them for one matrix cannot win
  int k_parts = 1;            // that a cluster splits K into
  bool is_stream_k = false;
};

Verdict check_tile_work(const TileKernel& tile, const GemmSpec& spec, const TileWork& work);
Verdict check_tile_count(Size tiles, int64_t most);
Verdict check_split_k_bytes(Size bytes, int64_t most);
Verdict check_gated_block_scales(const TileKernel& tile);

struct TileCall {
  int64_t token_batches = 1;       // of the activations and the output; the weights have GemmOperands::batch
  bool tokens_in_order = true;     // false where every tile gathers its rows
  bool tokens_fill_tiles = false;  // every tile starts at a multiple of its size
  bool reads_weights_once = false;
  bool constant_weights = false;
  bool batch_invariant = false;
  bool triggers_after_wait = false;
  int64_t padding_channels = 0;  // at the end of the weights' channels: they are not stored
  int64_t tiles = 0;
  std::byte* split_k_workspace = nullptr;
};

void fill_tile_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, TileArgs& args);

}  // namespace gs
