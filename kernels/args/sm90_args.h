// What the Hopper kernel takes beside TileArgs: its tensor maps, and how to read them.
#pragma once

#include "kernels/args/tensor_core_args.h"
#include "kernels/args/tensor_map.h"

namespace gs {

// What the five dimensions of an operand's tensor map are.
enum class TmaMode : int32_t {
  kWholeStage,  // (k in a line, row, line, -, batch): one copy a stage, where K is whole lines
  kEachChunk,   // (k, row, -, -, batch)
  kGatedRows,   // (k, channel % 8, half, channel / 8, batch): delivers tile rows
};

// TMA takes longer over a row that is outside the matrix than over one inside, so the last rows have a box of their
// own. The rest of that stage stays stale, and reaches only outputs that are never stored.
struct TmaMaps {
  TensorMap whole;
  TensorMap edge;
};

struct TmaLoad {
  TmaMode mode;
  int32_t row_end;    // no tile row from here on is loaded
  int32_t multicast;  // each CTA of a cluster of two loads half of the rows, for both
  int32_t read_once;
};

struct Sm90TensorMaps {
  TmaMaps token_maps;
  TmaMaps weight_maps;
  TmaMaps out_maps;  // (channel, token, batch). The box is a subtile, or as much of one as an elastic tile ends with
};

// The maps come first, so that the scalars lie together in the constant cache.
struct Sm90Args : Sm90TensorMaps, TileArgs {
  TmaLoad token_load;
  TmaLoad weight_load;
  int32_t has_out_map;
};

}  // namespace gs
