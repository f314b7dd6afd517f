#include "runtime/ops/gemm/host/host_tile.h"

#include <algorithm>

#include "kernels/formats/matrix_reader.h"

namespace gs {
namespace {

constexpr int kHostDepth = 128;
constexpr int kHostLanes = 16;

using HostLine = std::array<float, kHostDepth>;

// `read(k)` gives any element; whole lines of BF16 take a loop that the compiler can vectorise.
template <class Read>
void widen_line(const Matrix& matrix, int64_t batch, int64_t row, int64_t k, int depth, const Read& read,
                HostLine& line) {
  if (matrix.format == Format::kBf16 && depth == kHostDepth) {
    const auto* bits =
        static_cast<const uint16_t*>(matrix.data) + batch * matrix.batch_stride + row * matrix.row_stride;
    for (int i = 0; i < kHostDepth; ++i) line[i] = bf16_to_float(bits[k + i]);
    return;
  }
  for (int i = 0; i < depth; ++i) line[i] = read(k + i);
  std::fill(line.begin() + depth, line.end(), 0.0F);
}

// One packed block's part of the row pair whose first row is `tile_row`.
void widen_row_pair(const PackedLayout& layout, const uint8_t* matrix, int64_t tile_row, int64_t k, float* first,
                    float* second) {
  const uint8_t* block = matrix + layout.block_offset(tile_row / kPackedRows, k / kPackedK);
  const auto row_pair = static_cast<int>(tile_row % kPackedRows / 16 * 8 + tile_row % 8);
  const auto widen = [&](int slot, const auto& pairs, const std::array<float, 2>& factors) {
    for (int i = 0; i < 4; ++i) {
      float* to = (i % 2 == 0 ? first : second) + (16 * (slot % 4) + 8 * (i / 2) + 2 * (slot / 4));
      to[0] = pair_half(layout.format.type, pairs[i], 0) * factors[i % 2];
      to[1] = pair_half(layout.format.type, pairs[i], 1) * factors[i % 2];
    }
  };
  if (layout.format.format == Format::kBf16) {
    for (int lane = 0; lane < 4; ++lane) {
      uint32_t pairs[kPackedSteps][4];  // NOLINT(modernize-avoid-c-arrays): the codecs are shared with kernels
      Lossless::read(block, 4 * row_pair + lane, 0, spills_of(layout, matrix), pairs);
      for (int step = 0; step < kPackedSteps; ++step) widen(4 * lane + step, pairs[step], {1, 1});
    }
    return;
  }
  with_packed_format(layout.format.format, [&](auto codec) {
    const auto scales = codec.load_scales(layout.format, block, row_pair);
    const std::array<float, 2> factors = {codec.row_factor(matrix, layout.row_factors_offset(), tile_row),
                                          codec.row_factor(matrix, layout.row_factors_offset(), tile_row + 8)};
    for (int slot = 0; slot < 16; ++slot) {
      uint32_t pairs[4];  // NOLINT(modernize-avoid-c-arrays): the codecs are shared with kernels
      codec.decode(layout.format.type, reinterpret_cast<const uint32_t*>(block)[16 * row_pair + slot], slot % 4, scales,
                   pairs);
      widen(slot, pairs, factors);
    }
  });
}

float dot_lines(const HostLine& x, const HostLine& weights) {
  std::array<float, kHostLanes> lanes = {};
  for (int at = 0; at < kHostDepth; at += kHostLanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < kHostLanes; ++lane) lanes[lane] += x[at + lane] * weights[at + lane];
  }
  const auto quarter = [&](int lane) { return (lanes[lane] + lanes[lane + 4]) + (lanes[lane + 8] + lanes[lane + 12]); };
  return (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
}

class HostTask {
 public:
  explicit HostTask(const HostTile& tile)
      : tile_(tile), operands_(tile.operands), layout_(packed_layout_of(tile.operands)) {}

  void run(HostSums& sums) {
    sums.order = layout_.rows;
    sums.tokens = static_cast<int>(tile_.x_rows.size());
    sums.first_row = tile_.first_row;
    sums.rows = static_cast<int>(std::min<int64_t>(tile_.rows, layout_.rows.tile_rows() - tile_.first_row));
    for (int i = 0; i < sums.tokens; ++i) sums.values[i].fill(0);
    for (int64_t k = 0; k < operands_.k; k += kHostDepth) {
      const auto depth = static_cast<int>(std::min<int64_t>(kHostDepth, operands_.k - k));
      widen_tokens(k, depth);
      for (int group = 0; group < sums.rows; group += 16) {
        widen_rows(tile_.first_row + group, k, depth);
        const int rows = std::min(16, sums.rows - group);
        for (int i = 0; i < sums.tokens; ++i) {
          for (int j = 0; j < rows; ++j) sums.values[i][group + j] += dot_lines(x_[i], weights_[j]);
        }
      }
    }
  }

 private:
  void widen_tokens(int64_t k, int depth) {
    for (size_t i = 0; i < tile_.x_rows.size(); ++i) {
      const int64_t token = tile_.x_rows[i];
      const auto read = [&](int64_t at) { return activation_value(operands_.x, tile_.x_batch, token, at); };
      widen_line(operands_.x, tile_.x_batch, token, k, token < 0 ? 0 : depth, read, x_[i]);
    }
  }

  // The 16 tile rows from `tile_row` on.
  void widen_rows(int64_t tile_row, int64_t k, int depth) {
    const Matrix& weights = operands_.weights;
    if (weights.layout == Layout::kPacked) {
      const uint8_t* matrix = static_cast<const uint8_t*>(weights.data) + tile_.weight_batch * weights.batch_stride;
      for (int j = 0; j < 8; ++j) {
        for (int at = 0; at < depth; at += kPackedK) {
          widen_row_pair(layout_, matrix, tile_row + j, k + at, &weights_[j][at], &weights_[j + 8][at]);
        }
      }
      for (HostLine& line : weights_) std::fill(line.begin() + depth, line.end(), 0.0F);
      return;
    }
    for (int j = 0; j < 16; ++j) {
      const int64_t row = layout_.rows.row_at(tile_row + j);
      const auto read = [&](int64_t at) { return weight_value(weights, layout_, tile_.weight_batch, row, at); };
      widen_line(weights, tile_.weight_batch, row, k, row < 0 ? 0 : depth, read, weights_[j]);
    }
  }

  const HostTile& tile_;
  const GemmOperands& operands_;
  PackedLayout layout_;
  std::array<HostLine, kHostMaxBlock> x_;
  std::array<HostLine, 16> weights_;
};

}  // namespace

void multiply_on_host(const HostTile& tile, HostSums& sums) { HostTask(tile).run(sums); }

double estimate_host_tile_us(Format activations, Format weights, int64_t k, double tokens, int rows) {
  constexpr double kMultiplyUs = 1e-4;
  const auto widening_us = [](Format format) { return format == Format::kBf16 ? 3e-4 : 3e-3; };
  const double step_us = tokens * widening_us(activations) + rows * (widening_us(weights) + tokens * kMultiplyUs);
  return 1 + static_cast<double>(k) * step_us;
}

}  // namespace gs
