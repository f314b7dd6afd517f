// What the mma.sync kernel takes beside TileArgs.
#pragma once

#include "kernels/args/tensor_core_args.h"

namespace gs {

// A K-major matrix whose rows start on 16 bytes. Strides are in bytes.
struct AlignedRows {
  const uint8_t* data;
  int64_t batch_stride;
  int32_t row_stride;
};

// Where the CTAs that split a tile's K meet. Both may hold anything.
struct SplitKWorkspace {
  uint64_t* arrivals;  // by tile and row group
  float* partials;     // by tile, rank and row group
};

struct Sm80Args : TileArgs {
  AlignedRows tokens;
  AlignedRows weights;  // unless they are packed
  int32_t row_bytes;    // of the tokens
  SplitKWorkspace split;
};

}  // namespace gs
