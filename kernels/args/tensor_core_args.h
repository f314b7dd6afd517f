// The arguments of the tensor-core kernels that no generation changes.
#pragma once

#include "kernels/args/divisor.h"
#include "kernels/args/gemm_operands.h"
#include "kernels/args/tile_shape.h"

namespace gs {

struct PackedWeights {
  const uint8_t* data;
  int64_t batch_stride;
  int64_t row_factors_offset;  // or of the spills
  PackedFormat format;
  int32_t block_bytes;
  int32_t row_tiles;
  int32_t k_blocks;
};

struct BlockScales {
  const float* values;
  int64_t stride;
  int64_t batch_stride;
};

// How widened weights find their scales in weight_block_scales. Its strides count scales.
struct ScaleColumns {
  Divisor parts_each;  // of TileShape::scaled_k
  int32_t last;
  ScaleLayout layout;
};

// The operand that the two CTAs of a cluster load together.
enum class Multicast : int32_t { kNone, kTokens, kWeights };

// What every tensor-core kernel takes, whatever its generation and its scheduler.
struct TileArgs {
  SharedLayout shared;
  int32_t stages;
  int32_t tile_tokens;
  int32_t k_chunks;
  Divisor split_k;
  int32_t cluster_size;
  Multicast multicast;
  int32_t constant_weights;
  int32_t sums_in_order;       // of K, so that every tile gives the same bits
  int32_t trigger_after_wait;  // so that the next kernel starts only when the one before has ended
  PackedWeights packed;
  BlockScales token_block_scales;
  BlockScales weight_block_scales;
  ScaleColumns scale_columns;
  RowOrder rows;
  int32_t out_channels;          // that are stored
  int32_t has_row_scale_bias;    // a scale or a bias by row
  int32_t has_general_epilogue;  // any other bias, an output scale, or a clamp or nonlinearity other than SwiGLU's
  int32_t stores_pairs;          // 16-bit outputs, of which two neighbours share an aligned word
  Epilogue epilogue;
  float* out_scales;  // of FP8 blocks; null for any other output
  int64_t out_scale_stride;
};

// Stream-K deals the first tiles' steps out evenly, so that CTAs share tiles.
struct StreamKArgs {
  int32_t tiles;
  Divisor steps_per_cluster;
  float* partials;     // two tiles of accumulators per CTA
  uint32_t* arrivals;  // zeroed; per tile, rank in the cluster and warpgroup
};

// Tiles go down the weight rows in bands of tokens, so that a wave's operands stay in the L2. With multicast, a tile
// here is a pair of tiles.
struct DenseSchedule {
  int32_t m;
  int32_t tiles;
  Divisor k_steps;  // of 1 when K is 0
  int32_t has_k;
  Divisor tiles_per_batch;
  Divisor tiles_per_band;
  Divisor band_width;
  Divisor last_band_width;
  int32_t last_band;
  StreamKArgs stream_k;
};

struct ClearCountersArgs {
  uint32_t* counters;
  int32_t count;
};

// `Core` is TileArgs with what a generation's main loop adds.
template <class Core>
struct DenseKernelArgs {
  Core core;
  DenseSchedule schedule;
};

}  // namespace gs
