// The loaders of operands that come by TMA, or for packed weights by bulk copies. One thread issues each.
#pragma once

#include "kernels/gemm/sm90/pipeline.h"
#include "kernels/gemm/tile/token_rows.h"
#include "kernels/primitives/cluster.h"
#include "kernels/primitives/sm90/tma.h"

namespace gs {

enum class CopyKind { kNone, kPlain, kEvictFirst, kMulticast };

GS_DEVICE CopyKind own_copy_kind(const TmaLoad& load) {
  return load.read_once != 0 ? CopyKind::kEvictFirst : CopyKind::kPlain;
}

// Of a stage, from both CTAs of a pair.
template <int kRowBytes = Tile::kChunks* kChunkBytes>
GS_DEVICE int tma_bytes(const TmaLoad& load, int row, int rows) {
  return min(max(load.row_end - row, 0), rows) * kRowBytes;
}

// This CTA's boxes of one operand of one item. A stage is [line][row][kLineBytes]. The whole warp makes it, so that
// a step has little left to work out.
template <int kLines = Tile::kChunks, int kLineBytes = kChunkBytes>
class TmaLoader {
 public:
  TmaLoader() = default;

  GS_DEVICE TmaLoader(const TmaMaps& maps, const TmaLoad& load, int row, int rows, int batch)
      : read_once_(load.read_once != 0), rows_(rows), batch_(batch) {
    const bool multicast = Tile::kThroughput && load.multicast != 0;
    const int skipped = multicast ? ptx::rank_in_cluster() * (rows / 2) : 0;
    const int left = load.row_end - row - skipped;
    const bool gated = load.mode == TmaMode::kGatedRows;
    map_ = left < (multicast ? rows / 2 : rows) ? &maps.edge : &maps.whole;
    kind_ = left <= 0 ? CopyKind::kNone : (multicast ? CopyKind::kMulticast : own_copy_kind(load));
    is_whole_stage_ = kLines > 1 && load.mode == TmaMode::kWholeStage;
    offset_ = skipped * kLineBytes;
    row_ = gated ? 0 : row + skipped;
    group_ = gated ? (row + skipped) >> 4 : 0;
  }

  GS_DEVICE void prefetch_tensor_map() const {
    if (kind_ != CopyKind::kNone) ptx::prefetch_tensor_map(*map_);
  }

  GS_DEVICE CopyKind kind() const { return kind_; }

  // `kind` is this object's own: a caller that knows it spares the branches.
  GS_DEVICE void load(int stage, int step, uint32_t full, CopyKind kind) const {
    load_box(stage, step, 0, full, kind);
    if (kind != CopyKind::kMulticast && is_whole_stage_) return;
    if constexpr (kLines > 1) {
#pragma unroll(kLines == 2 ? 2 : 1)
      for (int box = 1; box < kLines; ++box) load_box(stage, step, box, full, kind);
    }
  }

 private:
  GS_DEVICE void load_box(int stage, int step, int box, uint32_t full, CopyKind kind) const {
    constexpr int kLineK = Tile::kChunks * Tile::kChunkK / kLines;
    const int line = step * kLines + box;
    const uint32_t to = shared_address(stage + offset_ + box * rows_ * kLineBytes);
    const ptx::TmaCoord corner = {is_whole_stage_ ? 0 : line * kLineK, row_, is_whole_stage_ ? line : 0, group_,
                                  batch_};
    if (Tile::kThroughput && kind == CopyKind::kMulticast) {
      ptx::tma_load_multicast(to, *map_, corner, full, read_once_);
    } else if (kind != CopyKind::kNone) {
      ptx::tma_load(to, *map_, corner, full, kind == CopyKind::kEvictFirst);
    }
  }

  const TensorMap* map_;
  CopyKind kind_;
  bool read_once_;
  bool is_whole_stage_;
  int offset_;
  int row_;
  int group_;
  int rows_;
  int batch_;
};

// A stage is [row tile][K block] blocks. Past the matrix's edges it repeats the last block: those rows are never
// stored, and that K meets zeros.
GS_DEVICE void load_packed(const Sm90Args& args, const WorkItem& item, int step, int stage, uint32_t full,
                           bool read_once) {
  const int block_bytes = Tile::packed_block_bytes(args);
  const int first = step * Tile::kKBlocks;
  const uint8_t* matrix = args.packed.data + item.weight_batch * args.packed.batch_stride;
  const auto load_run = [&](int tile, int at, int k_block, int blocks) {
    const int row_tile = min(item.row / kPackedRows + tile, args.packed.row_tiles - 1);
    ptx::bulk_copy(shared_address(stage + (tile * Tile::kKBlocks + at) * block_bytes),
                   matrix + int64_t{row_tile} * args.packed.k_blocks * block_bytes + int64_t{k_block} * block_bytes,
                   blocks * block_bytes, full, read_once);
  };
  constexpr int kRowTiles = Tile::kRows / kPackedRows;
  if (Tile::kKBlocks == 1 || first + Tile::kKBlocks <= args.packed.k_blocks) {
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) load_run(tile, 0, first, Tile::kKBlocks);
  } else {
#pragma unroll 1
    for (int at = 0; at < kRowTiles * Tile::kKBlocks; ++at) {
      load_run(at / Tile::kKBlocks, at % Tile::kKBlocks, min(first + at % Tile::kKBlocks, args.packed.k_blocks - 1), 1);
    }
  }
}

// One item's weights, packed or by TMA.
class WeightLoader {
 public:
  GS_DEVICE WeightLoader(const Sm90Args& args, const WorkItem& item)
      : tma_(args.weight_maps, args.weight_load, item.row, Tile::kRows, item.weight_batch) {}

  GS_DEVICE static int bytes(const Sm90Args& args, const WorkItem& item) {
    return Tile::kDecodes
               ? Tile::weight_stage_bytes(args)
               : tma_bytes<Tile::kWeightLines * Tile::kWeightLineBytes>(args.weight_load, item.row, Tile::kRows);
  }

  GS_DEVICE CopyKind kind(const Sm90Args& args) const {
    return Tile::kDecodes ? own_copy_kind(args.weight_load) : tma_.kind();
  }

  GS_DEVICE void load(const Sm90Args& args, const WorkItem& item, int step, int slot, uint32_t full,
                      CopyKind kind) const {
    if constexpr (Tile::kDecodes) {
      load_packed(args, item, step, weight_stage(args, slot), full, kind == CopyKind::kEvictFirst);
    } else {
      tma_.load(weight_stage(args, slot), step, full, kind);
    }
  }

 private:
  TmaLoader<Tile::kWeightLines, Tile::kWeightLineBytes> tma_;
};

GS_DEVICE TmaLoader<> token_tma(const Sm90Args& args, const WorkItem& item) {
  return {args.token_maps, args.token_load, item.token, Tile::tokens(args), item.token_batch};
}

// The token loader for rows that lie one after another. Another must offer the same members.
struct ContiguousTokens : DenseRows {
  static constexpr bool kUsesCpAsync = false;  // if so, the kernel arrives for each thread, and fences

  // Of each stage, the bytes that TMA brings.
  template <class Args>
  GS_DEVICE static int expected_bytes(const Args& args, const WorkItem& item) {
    return tma_bytes(args.core.token_load, item.token, Tile::tokens(args.core));
  }

  // Every loader thread calls these two, after pdl_wait.
  template <class Args>
  GS_DEVICE void begin(const Args& args, const WorkItem& item, int /*thread*/) {
    tma_ = token_tma(args.core, item);
  }

  template <class Args>
  GS_DEVICE void load(const Args& args, const WorkItem& /*item*/, int step, int slot, uint32_t full, int thread) const {
    if (ptx::elect_one() && thread < 32) tma_.load(token_stage(args.core, slot), step, full, tma_.kind());
  }

 private:
  TmaLoader<> tma_;
};

}  // namespace gs
