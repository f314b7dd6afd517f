// The host's side of the tensor-core template: what it accepts, and its arguments. Schedules are the callers' part.
#pragma once

#include "kernels/args/tensor_core_args.h"
#include "runtime/hardware/device_description.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/verdict.h"
#include "runtime/registry/families/tensor_core.h"
#include "runtime/registry/kernel.h"

namespace gs {

// The operand that the two blocks of a cluster load together.
enum class Multicast { kNone, kTokens, kWeights };

// One variant of one cubin, set up for one problem on one device.
struct TileKernel {
  const Kernel* kernel = nullptr;
  TileShape shape = {};
  PackedLayout packed = {};  // its `rows` hold for every format
  Ring ring;
  int split_k = 1;
  int resident_blocks = 1;  // that an SM can hold
  Multicast multicast = Multicast::kNone;

  static TileKernel of(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs, const GemmSpec& spec,
                       const DeviceDescription& device);

  int cluster_size() const { return multicast == Multicast::kNone ? split_k : 2; }
  int64_t k_steps() const { return ceil_div(packed.k, shape.tile_k); }
  int64_t row_tiles() const { return ceil_div(packed.rows.tile_rows(), shape.rows()); }
  int weight_stage_bytes() const { return shape.weight_stage_bytes(packed.format.block_bytes()); }

  Launch launch(Size clusters) const;
};

bool takes_formats(const TileShape& shape, const GemmSpec& spec);

// Sizes and alignment. Without operands, for dense rows at aligned addresses.
Verdict check_tile_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands);

struct TileCall {
  int64_t token_batches = 1;       // of the activations and the output; the weights have GemmOperands::batch
  bool maps_tokens = true;         // false for a token loader that needs no tensor map
  bool tokens_fill_tiles = false;  // every tile starts at a multiple of its size
  bool reads_weights_once = false;
  bool constant_weights = false;
  int64_t padding_channels = 0;  // at the end of the weights' channels: they are not stored
};

// For operands that check_tile_operands accepted.
void fill_tile_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, TensorCoreArgs& args);

}  // namespace gs
