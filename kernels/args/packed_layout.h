// The packed layout of weights. Users store it, so a change needs a new version beside this one.
//
// A matrix is [row tile][K block] blocks of 64 rows x 64 K, zero-padded; MXFP4 adds an FP32 factor per row after them.
// A block is 2048 bytes of codes, then its scales. Thread t of a warpgroup owns bytes 16t to 16t + 15: four words, one
// per step of 16 along K, each holding the four pairs of its tensor-core fragment. Pair i of step s is
//   row 16 * (t / 32) + t % 32 / 4 + 8 * (i % 2),  k = 16 * s + 8 * (i / 2) + 2 * (t % 4) and the next.
// The two rows of a thread are "row pair" t / 4, and scales are stored by row pair. formats/ has the bits.
//
// Lossless BF16 has the same blocks and threads, and a version of its own. After its blocks come the slots of spilled
// strips, and then a directory that only packing reads. formats/lossless.h has the rest.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

constexpr int kPackedLayoutVersion = 1;
constexpr int kPackedRows = 64;
constexpr int kPackedK = 64;
constexpr int kPackedSteps = 4;
constexpr int kPackedStrips = 4;  // of 16 rows, one for each warp
constexpr int kPackedCodeBytes = 2048;

constexpr int kLosslessLayoutVersion = 1;
constexpr int kLosslessBlockBytes = 6272;
constexpr int kSpillBytes = 512;
constexpr int kStripsPerSpill = 20;  // about the most slots that leave a weight under 12.5 bits

// The order in which tiles see weight rows. Gated, every 16 "tile rows" are 8 channels' first rows in memory and then
// their second rows, so that a thread holds a gate beside its up. Ungated, tile rows are the rows.
struct RowOrder {
  int64_t channels;
  bool gated;
  bool interleaved;

  GS_PORTABLE static constexpr RowOrder of(int64_t n, Nonlinearity nonlinearity, GateOrder order) {
    const bool gated = is_gated(nonlinearity);
    return {gated ? n / 2 : n, gated, gated && order == GateOrder::kInterleaved};
  }

  GS_PORTABLE constexpr int64_t tile_rows() const { return gated ? (channels + 7) / 8 * 16 : channels; }
  GS_PORTABLE constexpr int64_t channel_of(int64_t tile_row) const {
    return gated ? (tile_row >> 4) * 8 + (tile_row & 7) : tile_row;
  }
  GS_PORTABLE constexpr int64_t row_of(int64_t channel, int half) const {
    return interleaved ? 2 * channel + half : half * channels + channel;
  }
  // The weight row at a tile row, or -1 for padding.
  GS_PORTABLE constexpr int64_t row_at(int64_t tile_row) const {
    const int64_t channel = channel_of(tile_row);
    return channel < channels ? row_of(channel, gated ? static_cast<int>(tile_row >> 3 & 1) : 0) : -1;
  }
  GS_PORTABLE constexpr int64_t tile_row_of(int64_t row) const {
    if (!gated) return row;
    const int64_t half = interleaved ? row & 1 : static_cast<int64_t>(row >= channels);
    const int64_t channel = interleaved ? row >> 1 : row - half * channels;
    return (channel >> 3) * 16 + half * 8 + (channel & 7);
  }
};

// All that decoding one block depends on.
struct PackedFormat {
  Format format;
  Format type;          // what the codes widen to: FP16 for FP16 activations, otherwise BF16
  int32_t int4_groups;  // per block: 2 for groups of 32, otherwise 1
  int32_t has_zero_points;
  int32_t has_fp16_scales = 0;  // INT4's, although `type` is BF16. Such a block is the one that FP16 activations have.

  GS_PORTABLE static constexpr PackedFormat of(Format weights, Format activations, int64_t group_size, bool zero_points,
                                               bool fp16_scales = false) {
    return {weights, activations == Format::kFp16 ? Format::kFp16 : Format::kBf16,
            weights == Format::kInt4 && group_size == 32 ? 2 : 1, zero_points ? 1 : 0, fp16_scales ? 1 : 0};
  }

  GS_PORTABLE constexpr Format scale_type() const { return has_fp16_scales != 0 ? Format::kFp16 : type; }

  GS_PORTABLE constexpr int block_bytes() const {
    if (format == Format::kBf16) return kLosslessBlockBytes;
    if (format == Format::kInt4) return kPackedCodeBytes + int4_groups * (has_zero_points != 0 ? 192 : 128);
    return kPackedCodeBytes + (format == Format::kNvfp4 ? 256 : 128);
  }
};

// Offsets are in bytes from the start of one matrix, which is 16-byte aligned.
struct PackedLayout {
  PackedFormat format;
  RowOrder rows;
  int64_t k;

  GS_PORTABLE constexpr int64_t row_tiles() const { return (rows.tile_rows() + kPackedRows - 1) / kPackedRows; }
  GS_PORTABLE constexpr int64_t k_blocks() const { return (k + kPackedK - 1) / kPackedK; }
  GS_PORTABLE constexpr int64_t block_offset(int64_t row_tile, int64_t k_block) const {
    return (row_tile * k_blocks() + k_block) * format.block_bytes();
  }
  GS_PORTABLE constexpr int64_t row_factors_offset() const { return block_offset(row_tiles(), 0); }

  GS_PORTABLE constexpr int64_t blocks() const { return row_tiles() * k_blocks(); }
  GS_PORTABLE constexpr int64_t spills_offset() const { return row_factors_offset(); }
  GS_PORTABLE constexpr int64_t spill_slots() const {
    const int64_t share = blocks() * kPackedStrips / kStripsPerSpill;
    return share > kPackedStrips || blocks() == 0 ? share : kPackedStrips;
  }
  GS_PORTABLE constexpr int64_t directory_offset() const { return spills_offset() + spill_slots() * kSpillBytes; }

  // Also the stride between the matrices of a batch.
  GS_PORTABLE constexpr int64_t bytes() const {
    if (format.format == Format::kBf16) return (directory_offset() + 4 * (blocks() + 1) + 255) / 256 * 256;
    const int64_t factors = format.format == Format::kMxfp4 ? row_tiles() * kPackedRows * 4 : 0;
    return (row_factors_offset() + factors + 255) / 256 * 256;
  }
};

}  // namespace gs
