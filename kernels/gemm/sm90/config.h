// What the Hopper kernel derives from this cubin's tile.
#pragma once

#include "kernels/args/sm90_args.h"
#include "kernels/args/sm90_shape.h"
#include "kernels/gemm/tile/tile.h"

namespace gs {

constexpr Sm90Shape sm90_shape() { return {configured_shape()}; }

constexpr int Tile::kThreads = sm90_shape().threads();

struct Sm90 {
  // Warps by role: the consumers come first.
  static constexpr int kScaleWarp = Tile::kConsumerWarps;
  static constexpr int kFirstLoaderThread = 32 * (kScaleWarp + 1);
  static constexpr int kLoaderThreads = 32 * sm90_shape().loader_warps;

  static constexpr bool kMovesRegisters = sm90_shape().moves_registers();
  static constexpr int kConsumerRegisters = sm90_shape().consumer_registers();
  static constexpr int kProducerRegisters = sm90_shape().producer_registers();
  static constexpr int kAccumulatorRegisters = sm90_shape().accumulator_registers();

  static constexpr int kPartsOfN = sm90_shape().parts_of_n();
  static constexpr int kStageParts = Tile::kSliceChunks * Tile::kMBlocks * kPartsOfN;  // that FP8 accumulates apart

  static constexpr int kStoreBuffers = sm90_shape().store_buffers();
  static constexpr int kStoreBufferBytes = sm90_shape().store_buffer_bytes();

  static constexpr int kPartialThreads = sm90_shape().partial_threads();
  static constexpr int kPartials = sm90_shape().partials();
  static constexpr int kPartialBytes = sm90_shape().partial_bytes();
};

}  // namespace gs
