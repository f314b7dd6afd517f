// Packs 4-bit weights from any of the layouts that checkpoints use.
#pragma once

#include "kernels/args/gemm_operands.h"
#include "kernels/formats/packed.h"
#include "kernels/formats/scale_layout.h"
#include "kernels/pack/report.h"

namespace gs {

// The values of gemmsmith_pack_source.
enum class PackSource : int32_t { kPlain, kCompressedTensors, kGptq, kGptqV2, kAwq };

// Beside kFlagBadScale where a zero point is the cause. It is no public flag.
constexpr uint32_t kFlagZeroPoint = 1U << 31;

// One matrix of a batch, by weight row and K. Every source has its nibbles low first; only their order differs.
struct CheckpointMatrix {
  Matrix matrix;  // with the strides that plain weights of this shape have
  PackSource source;
  int64_t n;
  int64_t zero_batch_bytes;

  GS_PORTABLE static uint32_t nibble(const void* array, int64_t index) {
    return static_cast<const uint8_t*>(array)[index >> 1] >> ((index & 1) * 4) & 15;
  }

  GS_PORTABLE bool is_k_major() const {
    return source == PackSource::kPlain || source == PackSource::kCompressedTensors;
  }

  // AWQ's words hold their four even rows and then their four odd ones.
  GS_PORTABLE int64_t place_in_words(int64_t row) const {
    return source == PackSource::kAwq ? (row & ~int64_t{7}) + (row & 1) * 4 + (row >> 1 & 3) : row;
  }

  GS_PORTABLE uint32_t code(int64_t part, int64_t row, int64_t k) const {
    int64_t index = row * matrix.row_stride + k;
    if (source == PackSource::kAwq) {
      index = k * n + place_in_words(row);
    } else if (!is_k_major()) {
      index = ((k >> 3) * n + row) * 8 + (k & 7);
    }
    return nibble(matrix.data, part * matrix.batch_stride + index);
  }

  GS_PORTABLE int64_t scale_index(int64_t part, int64_t row, int64_t group) const {
    return part * matrix.scale_batch_stride +
           (is_k_major() ? scale_offset(matrix.scale_layout, row, group, matrix.scale_stride) : group * n + row);
  }

  GS_PORTABLE uint32_t scale(int64_t part, int64_t row, int64_t group) const {
    const int64_t index = scale_index(part, row, group);
    if (matrix.format == Format::kInt4) return static_cast<const uint16_t*>(matrix.scales)[index];
    return static_cast<const uint8_t*>(matrix.scales)[index];
  }

  GS_PORTABLE uint32_t zero(int64_t part, int64_t row, int64_t group) const {
    if (source == PackSource::kPlain) return matrix.zeros[scale_index(part, row, group)];
    const int64_t index =
        is_k_major() ? ((row >> 3) * matrix.scale_stride + group) * 8 + (row & 7) : group * n + place_in_words(row);
    const uint8_t* zeros = matrix.zeros + part * zero_batch_bytes;
    if (source != PackSource::kGptq) return nibble(zeros, index);
    // Its writers subtract 0x11111111 from the whole word, so a zero point of 0 borrows from the next.
    const uint8_t* bytes = zeros + index / 8 * 4;
    const uint32_t word = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | static_cast<uint32_t>(bytes[3]) << 24;
    return (word + 0x11111111) >> (index % 8 * 4) & 15;
  }
};

// The `source` of formats/packed_parts.h.
struct RowPairSource {
  const CheckpointMatrix& weights;
  int64_t part;
  int64_t k_end;
  int64_t first_row;  // -1 for padding
  int64_t second_row;
  const int32_t* order;  // act-order: the source's column for each packed one
  uint32_t first_largest = 0;
  uint32_t second_largest = 0;

  GS_PORTABLE int64_t row_of(int row) const { return row == 0 ? first_row : second_row; }
  GS_PORTABLE int64_t group_of(int64_t k) const { return k / weights.matrix.group_size; }
  // After a refusal the order may hold anything.
  GS_PORTABLE int64_t column_of(int64_t k) const {
    return order == nullptr || order[k] < 0 || order[k] >= k_end ? k : order[k];
  }

  GS_PORTABLE bool holds(int row, int64_t k) const { return row_of(row) >= 0 && k < k_end; }
  GS_PORTABLE uint32_t code(int row, int64_t k) const { return weights.code(part, row_of(row), column_of(k)); }
  GS_PORTABLE uint32_t scale(int row, int64_t k) const { return weights.scale(part, row_of(row), group_of(k)); }
  GS_PORTABLE uint32_t zero(int row, int64_t k) const { return weights.zero(part, row_of(row), group_of(k)); }
  GS_PORTABLE uint32_t largest_scale(int row) const { return row == 0 ? first_largest : second_largest; }

  GS_PORTABLE uint32_t find_largest_scale(int row) const {
    uint32_t largest = 0;
    for (int64_t group = 0; holds(row, group * weights.matrix.group_size); ++group) {
      const uint32_t own = weights.scale(part, row_of(row), group);
      largest = own > largest ? own : largest;
    }
    return largest;
  }
};

// An index is one row pair of a few neighbouring blocks along K.
struct PackJob {
  static constexpr int kRowPairs = kPackedRows / 2;
  static constexpr int kBlocksPerRun = 4;

  PackedLayout layout;
  CheckpointMatrix weights;
  const int32_t* group_index;  // may be null
  int64_t batch;
  uint8_t* packed;
  uint32_t* status;
  uint32_t zero_point_flag = 0;    // kFlagZeroPoint, if `status` is not the caller's
  int32_t* input_order = nullptr;  // act-order
  int32_t sorts = 0;               // this pass only writes input_order, and an index is a column

  GS_PORTABLE int64_t runs() const { return layout.k == 0 ? 1 : (layout.k_blocks() - 1) / kBlocksPerRun + 1; }
  GS_PORTABLE int64_t count() const {
    return batch * (sorts != 0 ? layout.k : layout.row_tiles() * runs() * kRowPairs);
  }

  // A stable sort by group. If no group overflows, each of K's places gets exactly one column.
  GS_PORTABLE void place_column(int64_t part, int64_t column) const {
    int64_t place = column;
    if (group_index != nullptr) {
      const int32_t* groups = group_index + part * layout.k;
      int64_t rank = 0;
      for (int64_t before = 0; before < column; ++before) rank += groups[before] == groups[column] ? 1 : 0;
      const int64_t size = weights.matrix.group_size;
      const bool exists = groups[column] >= 0 && groups[column] <= layout.k / size;
      place = exists && rank < size ? groups[column] * size + rank : layout.k;
    }
    if (place >= layout.k) return report_flags(status, kFlagBadIndex);
    input_order[part * layout.k + place] = static_cast<int32_t>(column);
  }

  // What the packed layout has no room for: zero points in a problem without them, and groups out of order.
  GS_PORTABLE uint32_t check_block(const RowPairSource& source, int64_t k, bool checks_order) const {
    uint32_t flags = 0;
    if (weights.matrix.zeros != nullptr && layout.format.has_zero_points == 0) {
      for (int slot = 0; slot < 4; ++slot) {
        const int64_t at = k + int64_t{32} * (slot / 2);
        if (source.holds(slot % 2, at) && source.zero(slot % 2, at) != 8) flags |= kFlagBadScale | zero_point_flag;
      }
    }
    for (int64_t at = k; checks_order && at < k + kPackedK && at < layout.k; ++at) {
      if (group_index[source.part * layout.k + at] != source.group_of(at)) flags |= kFlagBadIndex;
    }
    return flags;
  }

  GS_PORTABLE void store_row_factors(const RowPairSource& source, int64_t first_tile_row, uint8_t* matrix) const {
    auto* factors = reinterpret_cast<float*>(matrix + layout.row_factors_offset()) + first_tile_row;
    factors[0] = source.first_row < 0 ? 0 : Mxfp4::factor_for(static_cast<uint8_t>(source.first_largest));
    factors[8] = source.second_row < 0 ? 0 : Mxfp4::factor_for(static_cast<uint8_t>(source.second_largest));
  }

  GS_PORTABLE void operator()(int64_t index) const {
    if (sorts != 0) return place_column(index / layout.k, index % layout.k);
    const auto row_pair = static_cast<int>(index % kRowPairs);
    const int64_t run = index / kRowPairs % runs();
    const int64_t row_tile = index / kRowPairs / runs() % layout.row_tiles();
    const int64_t part = index / kRowPairs / runs() / layout.row_tiles();
    const int64_t tile_row = row_tile * kPackedRows + row_in_tile(row_pair, 0);
    const bool is_first_row = tile_row == 0;
    uint8_t* matrix = packed + part * layout.bytes();

    RowPairSource source = {weights,
                            part,
                            layout.k,
                            layout.rows.row_at(tile_row),
                            layout.rows.row_at(tile_row + 8),
                            input_order == nullptr ? nullptr : input_order + part * layout.k};
    if (layout.format.format == Format::kMxfp4) {
      source.first_largest = source.find_largest_scale(0);
      source.second_largest = source.find_largest_scale(1);
      if (run == 0) store_row_factors(source, tile_row, matrix);
    }
    uint32_t flags = 0;
    for (int64_t block = run * kBlocksPerRun; block < (run + 1) * kBlocksPerRun && block < layout.k_blocks(); ++block) {
      flags |= pack_row_pair(layout.format, source, block * kPackedK, row_pair,
                             matrix + layout.block_offset(row_tile, block));
      flags |= check_block(source, block * kPackedK, is_first_row && group_index != nullptr && input_order == nullptr);
    }
    if (is_first_row && run == 0) {
      const int64_t factor_bytes = layout.format.format == Format::kMxfp4 ? layout.row_tiles() * kPackedRows * 4 : 0;
      for (int64_t at = layout.row_factors_offset() + factor_bytes; at < layout.bytes(); ++at) matrix[at] = 0;
    }
    if (flags != 0) report_flags(status, flags);
  }
};

}  // namespace gs
