#include "runtime/ops/gemm/sm80/row_operands.h"

#include <algorithm>

namespace gs {
namespace {

constexpr int64_t kCpAsyncAlignment = 16;
constexpr int64_t kLargestRowCount = (int64_t{1} << 31) - 2048;  // a tile or two may hang over the edge
constexpr int64_t kLargestRowBytes = int64_t{1} << 30;           // strides too

struct ByteStrides {
  const void* data = nullptr;
  Size row = 0;
  Size batch = 0;

  static ByteStrides of(const Matrix& matrix, int64_t batches) {
    if (matrix.layout == Layout::kPacked) return {matrix.data, 0, batches > 1 ? matrix.batch_stride : 0};
    const int bytes = bits_of(matrix.format) / 8;
    return {matrix.data, Size(matrix.row_stride) * bytes, batches > 1 ? Size(matrix.batch_stride) * bytes : 0};
  }

  int64_t misalignment() const { return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kCpAsyncAlignment); }
  bool is_aligned() const { return (misalignment() | row.value() | batch.value()) % kCpAsyncAlignment == 0; }
};

Verdict check_strides(const ByteStrides& x, const ByteStrides& weights) {
  if (const Size longest = std::max(x.row, weights.row); longest > kLargestRowBytes) {
    return Verdict::refuse("rows are {} bytes apart, but its 32-bit strides reach {}", longest.value(),
                           kLargestRowBytes);
  }
  if (!x.is_aligned()) {
    return Verdict::refuse(
        "cp.async needs 16-byte alignment, but x starts {} bytes off, with rows {} and batches {} bytes apart",
        x.misalignment(), x.row.value(), x.batch.value());
  }
  if (!weights.is_aligned()) {
    return Verdict::refuse(
        "cp.async needs 16-byte alignment, but the weights start {} bytes off, with rows {} and batches {} bytes apart",
        weights.misalignment(), weights.row.value(), weights.batch.value());
  }
  return Verdict::accept();
}

AlignedRows aligned_rows(const Matrix& matrix, int64_t batches) {
  const ByteStrides strides = ByteStrides::of(matrix, batches);
  return {static_cast<const uint8_t*>(matrix.data), strides.batch.value(), static_cast<int32_t>(strides.row.value())};
}

}  // namespace

Verdict check_sm80_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands) {
  if (const int64_t largest = std::max({m, spec.n, spec.batch}); largest > kLargestRowCount) {
    return Verdict::refuse("a size of {} passes the {} that its 32-bit indices reach", largest, kLargestRowCount);
  }
  if (const Verdict verdict = check_gated_block_scales(tile); !verdict) return verdict;
  if (spec.k == 0) return Verdict::accept();
  if (operands != nullptr) {
    return check_strides(ByteStrides::of(operands->x, spec.batch), ByteStrides::of(operands->weights, spec.batch));
  }
  const auto dense = [&](Format format) { return ByteStrides{.row = Size(spec.k) * (bits_of(format) / 8)}; };
  return check_strides(dense(spec.activations), tile.shape.decodes() ? ByteStrides{} : dense(spec.weights));
}

void fill_sm80_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, Sm80Args& args) {
  fill_tile_args(tile, operands, call, args);
  args.tokens = aligned_rows(operands.x, call.token_batches);
  args.weights = aligned_rows(operands.weights, operands.batch);
  args.row_bytes = static_cast<int32_t>(operands.k * bits_of(tile.shape.activations) / 8);
  if (tile.split_k == 1) return;
  args.split = {reinterpret_cast<uint64_t*>(call.split_k_workspace),
                reinterpret_cast<float*>(call.split_k_workspace + tile.split_k_counter_bytes(call.tiles).value())};
}

}  // namespace gs
