// The arguments of the kernel that routes from hidden states.
#pragma once

#include "kernels/args/moe.h"

namespace gs {

struct RouteHiddenShape {
  static constexpr int kBlocks = 8;  // of a cluster, which takes as many tokens
  static constexpr int kWarps = 8;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kTileLogits = 16;  // a warp's at a time
  static constexpr int kChunk = 32;       // of K
  static constexpr int kPassChunks = 8;   // that a warp holds in registers

  int32_t logits;
  int32_t hidden;  // a multiple of 8

  GS_PORTABLE constexpr int tiles() const { return (logits + kTileLogits - 1) / kTileLogits; }
  GS_PORTABLE constexpr int padded_logits() const { return tiles() * kTileLogits; }
  GS_PORTABLE constexpr int block_chunks() const { return (hidden + kBlocks * kChunk - 1) / (kBlocks * kChunk); }
  GS_PORTABLE constexpr int passes() const {
    return (tiles() + kWarps - 1) / kWarps * ((block_chunks() + kPassChunks - 1) / kPassChunks);
  }
  // Each block's partial logits, the router's keys, and a barrier.
  GS_PORTABLE constexpr int shared_bytes() const { return (kBlocks + 1) * padded_logits() * 4 + 8; }
};

// Rows of x and of the weights are aligned to 16 bytes.
struct RouteHiddenArgs {
  RouteArgs route;  // without logits
  RouteHiddenShape shape;
  const uint16_t* x;
  int64_t x_stride;
  const uint16_t* weights;
  const uint16_t* bias;  // may be null
  Format format;
  int32_t constant_weights;
};

}  // namespace gs
