// Turns plain 4-bit weights into what the tile kernels read, quickly enough for every call and refusing nothing. NVFP4
// and INT4 are packed. The packed layout cannot hold every row of MXFP4 scales, so those weights become BF16.
#pragma once

#include "kernels/args/divisor.h"
#include "kernels/args/gemm_operands.h"
#include "kernels/formats/packed.h"
#include "kernels/formats/plain_pairs.h"
#include "kernels/formats/scale_layout.h"
#include "kernels/primitives/unaligned_load.h"

namespace gs {

// The scales of two rows in one block: the `source` of formats/packed_parts.h, with K counted from the block's start.
// They are all loaded first, since packing would wait for them one by one.
template <int kGroup>
struct BlockScaleSource {
  static constexpr int kGroups = kPackedK / kGroup;

  int k_left[2];  // 0 for a row of padding
  uint32_t scales[2][kGroups];
  uint32_t zeros[2][kGroups];

  GS_PORTABLE bool holds(int row, int64_t k) const { return k < k_left[row]; }
  GS_PORTABLE uint32_t scale(int row, int64_t k) const {
    return k < kGroup ? scales[row][0] : scales[row][kGroups == 2 ? 1 : k / kGroup];
  }
  GS_PORTABLE uint32_t zero(int row, int64_t k) const { return k < kGroup ? zeros[row][0] : zeros[row][1]; }
};

// Packing, an index is one row pair of one block, and four neighbours read a cache line of each row. Widening, it is 8
// weights of each of kWidenedRows rows.
struct RepackJob {
  static constexpr int kBlocksPerRun = 4;
  static constexpr int kIndicesPerRun = kBlocksPerRun * kPackedRows / 2;
  static constexpr int kWidenedRows = 8;

  Matrix weights;
  const uint8_t* weights_end;
  PackedLayout layout;
  uint8_t* out;
  Divisor row_units;  // in a matrix: tiles, or groups of kWidenedRows
  Divisor k_units;    // in a row: runs, or words of codes
  Divisor group_size;
  int32_t n;
  int32_t indices;

  GS_PORTABLE int64_t count() const { return indices; }

  GS_PORTABLE void operator()(int64_t wide_index) const {
    const auto index = static_cast<int>(wide_index);
    const bool widens = weights.format == Format::kMxfp4;
    const int unit = widens ? index : index / kIndicesPerRun;
    const int line = k_units.quotient(unit);
    const int part = row_units.quotient(line);
    if (widens) return widen(part, row_units.remainder(line) * kWidenedRows, k_units.remainder(unit));
    const int block = k_units.remainder(unit) * kBlocksPerRun + index % kBlocksPerRun;
    if (block < layout.k_blocks()) {
      pack(part, row_units.remainder(line), block, index % kIndicesPerRun / kBlocksPerRun);
    }
  }

 private:
  using RowCodes = uint32_t[kPackedK / 8];

  GS_PORTABLE const uint8_t* codes_at(int64_t part, int64_t row, int k) const {
    return static_cast<const uint8_t*>(weights.data) +
           ((part * weights.batch_stride + row * weights.row_stride + k) >> 1);
  }

  GS_PORTABLE void widen(int part, int first_row, int word) const {
    uint32_t codes[kWidenedRows];
    uint32_t scales[kWidenedRows];
    GS_UNROLL
    for (int i = 0; i < kWidenedRows; ++i) {
      const int row = first_row + i < n ? first_row + i : n - 1;
      const uint8_t* bytes = codes_at(part, row, 8 * word);
      codes[i] = misalignment_of(bytes) % 4 == 0
                     ? *reinterpret_cast<const uint32_t*>(bytes)
                     : bytes[0] | bytes[1] << 8 | bytes[2] << 16 | static_cast<uint32_t>(bytes[3]) << 24;
      const int64_t at = scale_offset(weights.scale_layout, row, word / 4, weights.scale_stride);
      scales[i] = static_cast<const uint8_t*>(weights.scales)[part * weights.scale_batch_stride + at];
    }
    Vector* to = reinterpret_cast<Vector*>(out) + (int64_t{part} * n + first_row) * k_units.value + word;
    GS_UNROLL
    for (int i = 0; i < kWidenedRows; ++i) {
      Vector pairs;
      for (int pair = 0; pair < 4; ++pair) pairs.words[pair] = mxfp4_pair(codes[i], pair, mxfp4_scale_pair(scales[i]));
      if (first_row + i < n) to[int64_t{i} * k_units.value] = pairs;
    }
  }

  GS_PORTABLE void pack(int part, int row_tile, int k_block, int row_pair) const {
    const int k = k_block * kPackedK;
    const int64_t tile_row = int64_t{row_tile} * kPackedRows + row_in_tile(row_pair, 0);
    UnalignedWords<kPackedK / 8> loaded[2];
    int64_t first_scales[2];
    int k_left[2];
    GS_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int64_t given = layout.rows.row_at(tile_row + int64_t{8} * i);
      const int64_t row = given < 0 ? 0 : given;
      k_left[i] = given < 0 ? 0 : static_cast<int>(layout.k) - k;
      loaded[i].load_first(codes_at(part, row, k), k_left[i] / 2, weights_end);
      first_scales[i] = part * weights.scale_batch_stride +
                        scale_offset(weights.scale_layout, row, group_size.quotient(k), weights.scale_stride);
    }
    const bool is_int4 = weights.format == Format::kInt4;
    const auto groups = is_int4 ? load_scales<uint16_t, 32>(first_scales, k_left) : BlockScaleSource<32>{};
    auto blocks = is_int4 ? BlockScaleSource<16>{} : load_scales<uint8_t, 16>(first_scales, k_left);

    RowCodes codes[2];
    GS_UNROLL
    for (int i = 0; i < 2; ++i) {
      loaded[i].read(codes[i]);
      if (k_left[i] < kPackedK) keep_first_bytes(codes[i], k_left[i] / 2);
    }
    uint8_t* block = out + part * layout.bytes() + layout.block_offset(row_tile, k_block);
    if (is_int4) {
      Int4::pack_scales(layout.format, groups, 0, row_pair, block);
      return store_codes<Int4>(Format::kBf16, codes, row_pair, block);
    }
    if (layout.format.type == Format::kFp16) return pack_nvfp4(Format::kFp16, blocks, codes, row_pair, block);
    pack_nvfp4(Format::kBf16, blocks, codes, row_pair, block);
  }

  // In every layout, a block's scales of one row are neighbours.
  template <class Stored, int kGroup>
  GS_PORTABLE BlockScaleSource<kGroup> load_scales(const int64_t (&first)[2], const int (&k_left)[2]) const {
    constexpr int kGroups = BlockScaleSource<kGroup>::kGroups;
    BlockScaleSource<kGroup> source = {{k_left[0], k_left[1]}, {}, {}};
    GS_UNROLL
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int row = i / kGroups;
      const int group = i % kGroups;
      if (!source.holds(row, int64_t{group} * kGroup) || (group > 0 && group_size.value > kGroup)) continue;
      source.scales[row][group] = static_cast<const Stored*>(weights.scales)[first[row] + group];
      if (kGroup == 32 && weights.has_zero_points != 0) source.zeros[row][group] = weights.zeros[first[row] + group];
    }
    return source;
  }

  // Packed scales have no sign, so it moves to the codes.
  GS_PORTABLE static void pack_nvfp4(Format type, BlockScaleSource<16>& source, RowCodes (&codes)[2], int row_pair,
                                     uint8_t* block) {
    GS_UNROLL
    for (int i = 0; i < 16; ++i) codes[i / 8][i % 8] ^= (source.scales[i / 8][i % 8 / 2] >> 7) * 0x88888888;
    GS_UNROLL
    for (int i = 0; i < 8; ++i) source.scales[i / 4][i % 4] &= 0x7F;
    const uint32_t dropped = Nvfp4::pack_scales({Format::kNvfp4, type, 1, 0}, source, 0, row_pair, block).dropped;
    GS_UNROLL
    for (int i = 0; i < 16; ++i) {
      if ((dropped >> i / 2 & 1) != 0) codes[i / 8][i % 8] = 0;
    }
    store_codes<Nvfp4>(type, codes, row_pair, block);
  }

  template <class Codec>
  GS_PORTABLE static void store_codes(Format type, const RowCodes (&codes)[2], int row_pair, uint8_t* block) {
    GS_UNROLL
    for (int thread = 0; thread < 4; ++thread) {
      Vector steps = {};
      GS_UNROLL
      for (int i = 0; i < 16; ++i) {
        const int step = i / 4;
        const uint32_t both = spread_codes(codes[i % 2][2 * step + i % 4 / 2], thread) & 0x000F000F;
        steps.words[step] |= Codec::encode(type, i % 4, both, 0);  // the second code is in its place already
      }
      reinterpret_cast<Vector*>(block)[4 * row_pair + thread] = steps;
    }
  }
};

}  // namespace gs
