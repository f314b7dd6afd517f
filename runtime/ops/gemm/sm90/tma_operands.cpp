#include "runtime/ops/gemm/sm90/tma_operands.h"

#include <algorithm>
#include <limits>

#include "runtime/device/tensor_map.h"

namespace gs {
namespace {

constexpr int64_t kTmaAlignment = 16;
constexpr int64_t kLargestCoordinate = (int64_t{1} << 31) - 2048;  // a tile or two may hang over the edge
constexpr int64_t kLargestTmaStride = int64_t{1} << 39;            // gated maps double or octuple theirs

// A row-major array as TMA sees it. Strides are in bytes.
struct TmaArray {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t batch_stride = 0;

  static TmaArray of(const void* data, Format format, int64_t row_stride, int64_t batch_stride, int64_t batches) {
    const int bytes = bits_of(format) / 8;
    return {data, (Size(row_stride) * bytes).value(),
            batches > 1 ? (Size(batch_stride) * bytes).value() : kTmaAlignment};
  }
  static TmaArray of(const Matrix& matrix, int64_t batches) {
    return of(matrix.data, matrix.format, matrix.row_stride, matrix.batch_stride, batches);
  }

  int64_t misalignment() const { return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kTmaAlignment); }
  bool is_aligned() const {
    return misalignment() == 0 && row_stride % kTmaAlignment == 0 && batch_stride % kTmaAlignment == 0;
  }
  bool strides_fit() const { return row_stride < kLargestTmaStride / 16 && batch_stride < kLargestTmaStride; }
};

Verdict check_tma_arrays(const TmaArray& x, const TmaArray& weights) {
  if (!x.is_aligned()) {
    return Verdict::refuse(
        "TMA needs 16-byte alignment, but x starts {} bytes off, with rows {} and batches {} bytes apart",
        x.misalignment(), x.row_stride, x.batch_stride);
  }
  if (!weights.is_aligned()) {
    return Verdict::refuse(
        "TMA needs 16-byte alignment, but the weights start {} bytes off, with rows {} and batches {} bytes apart",
        weights.misalignment(), weights.row_stride, weights.batch_stride);
  }
  if (!x.strides_fit() || !weights.strides_fit()) return Verdict::refuse("a stride is too long for a tensor map");
  return Verdict::accept();
}

Verdict check_gated_rows(const TileKernel& tile, const GemmSpec& spec) {
  const RowOrder& rows = tile.packed.rows;
  if (!rows.gated || tile.shape.decodes()) return Verdict::accept();
  if (const Verdict verdict = check_gated_block_scales(tile); !verdict) return verdict;
  if (tile.multicast == Multicast::kWeights && tile.shape.rows() % 32 != 0) {
    return Verdict::refuse("two blocks cannot share the gate and up pairs of {} rows evenly", tile.shape.rows());
  }
  if (rows.channels % 8 != 0 && !spec.leaves_gate_tail) {
    return Verdict::refuse("pairing gate and up rows needs a multiple of {} channels, not {}", 8, rows.channels);
  }
  return Verdict::accept();
}

// A stage's part of one row is `count` lines of `bytes`, which is also the span of the swizzle.
struct StageLines {
  int element_bytes = 0;
  int count = 0;
  int bytes = 0;

  int k() const { return bytes / element_bytes; }
};

struct TmaRequest {
  TmaArray array;
  StageLines lines;
  int64_t rows = 0;
  int64_t batches = 0;
  int tile_rows = 0;
  bool multicast = false;
  const RowOrder* gated = nullptr;
  bool tiles_start_anywhere = false;
};

// A few rows of zeros cost less than a box of their own.
int64_t row_end_of(const TmaRequest& request) {
  constexpr int64_t kFewestRowsSpared = 16;
  if (request.tiles_start_anywhere) return std::numeric_limits<int32_t>::max();
  const int64_t rows = request.gated != nullptr ? request.gated->tile_rows() : request.rows;
  const int64_t padded = ceil_div(rows, request.tile_rows) * request.tile_rows;
  return padded - rows < kFewestRowsSpared ? padded : rows;
}

TmaLoad map_operand(const TileKernel& tile, const TmaRequest& request, TmaMaps& maps) {
  const StageLines& lines = request.lines;
  const int64_t k = tile.packed.k;
  const int64_t stride = request.array.row_stride;
  const int box_rows = request.multicast ? request.tile_rows / 2 : request.tile_rows;
  const int64_t row_end = row_end_of(request);
  const int edge_rows = request.tiles_start_anywhere ? 0 : static_cast<int>(row_end % box_rows);
  TmaMode mode = TmaMode::kEachChunk;
  TensorView view = {.base = request.array.data,
                     .element_bytes = lines.element_bytes,
                     .rank = 5,
                     .extents = {k, request.rows, 1, 1, request.batches},
                     .stride_bytes = {0, stride, kChunkBytes, kChunkBytes, request.array.batch_stride},
                     .box = {lines.k(), box_rows, 1, 1, 1},
                     .swizzle_bytes = lines.bytes,
                     .l2_promotion_bytes = tile.l2_promotion_bytes};
  if (const RowOrder* order = request.gated) {
    mode = TmaMode::kGatedRows;
    view.extents = {k, 8, 2, order->channels / 8, request.batches};
    view.stride_bytes = {0, order->row_of(1, 0) * stride, order->row_of(0, 1) * stride, order->row_of(8, 0) * stride,
                         request.array.batch_stride};
    view.box = {lines.k(), 8, 2, box_rows / 16, 1};
  } else if (lines.count > 1 && k % lines.k() == 0 && !request.multicast && edge_rows == 0) {
    mode = TmaMode::kWholeStage;
    view.extents = {lines.k(), request.rows, k / lines.k(), 1, request.batches};
    view.box[2] = lines.count;
  }
  if (k > 0) encode_tensor_map(view, maps.whole);
  if (k > 0 && edge_rows > 0) {
    const bool is_gated = mode == TmaMode::kGatedRows;
    view.box[is_gated ? 3 : 1] = is_gated ? edge_rows / 16 : edge_rows;
    encode_tensor_map(view, maps.edge);
  }
  return {mode, static_cast<int32_t>(row_end), request.multicast ? 1 : 0, 0};
}

// False if the output must be stored from registers instead.
bool map_output(const TileKernel& tile, const GemmOperands& operands, int64_t batches, int64_t out_channels,
                TmaMaps& maps) {
  const Epilogue& epilogue = operands.epilogue;
  const RowOrder& rows = tile.packed.rows;
  if (!tile.shape.throughput || !is_16_bit(epilogue.out_format) || out_channels % 8 != 0) return false;
  const TmaArray out =
      TmaArray::of(epilogue.out, epilogue.out_format, epilogue.out_stride, epilogue.out_batch_stride, batches);
  if (!out.is_aligned() || !out.strides_fit()) return false;
  const int columns = tile.shape.subtile_columns();
  const int channels = (tile.shape.weights_on_a ? 64 : columns) / (rows.gated ? 2 : 1);
  TensorView view = {.base = out.data,
                     .element_bytes = 2,
                     .rank = 3,
                     .extents = {out_channels, operands.m, batches},
                     .stride_bytes = {0, out.row_stride, out.batch_stride},
                     .box = {channels, tile.shape.weights_on_a ? columns : 64, 1},
                     .swizzle_bytes = channels > 8 ? 2 * channels : 0};
  encode_tensor_map(view, maps.whole);
  view.box[1] = tile.shape.used_n() % columns;
  if (view.box[1] > 0) encode_tensor_map(view, maps.edge);
  return true;
}

}  // namespace

Verdict check_sm90_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands) {
  if (const int64_t largest = std::max({m, spec.n, spec.k, spec.batch}); largest > kLargestCoordinate) {
    return Verdict::refuse("a size of {} passes the {} that TMA coordinates reach", largest, kLargestCoordinate);
  }
  if (const Verdict verdict = check_gated_rows(tile, spec); !verdict) return verdict;
  if (spec.k == 0) return Verdict::accept();
  const bool is_packed = tile.shape.decodes();
  if (operands == nullptr) {
    const auto dense = [&](Format format, int64_t rows) {
      return TmaArray::of(nullptr, format, spec.k, (Size(rows) * spec.k).value(), spec.batch);
    };
    return check_tma_arrays(dense(spec.activations, m), is_packed ? TmaArray{} : dense(spec.weights, spec.n));
  }
  const Matrix& weights = operands->weights;
  return check_tma_arrays(tile.shape.quantizes_tokens ? TmaArray{} : TmaArray::of(operands->x, spec.batch),
                          is_packed ? TmaArray{weights.data, 0, spec.batch > 1 ? weights.batch_stride : 0}
                                    : TmaArray::of(weights, spec.batch));
}

void fill_sm90_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, Sm90Args& args) {
  fill_tile_args(tile, operands, call, args);
  const TileShape& shape = tile.shape;
  if (call.tokens_in_order) {
    args.token_load = map_operand(tile,
                                  {TmaArray::of(operands.x, call.token_batches),
                                   {bits_of(shape.activations) / 8, shape.chunks(), kChunkBytes},
                                   operands.m,
                                   call.token_batches,
                                   tile.shape.tokens(),
                                   tile.multicast == Multicast::kTokens,
                                   nullptr,
                                   !call.tokens_fill_tiles},
                                  args.token_maps);
  }
  if (!tile.shape.decodes()) {
    args.weight_load = map_operand(tile,
                                   {TmaArray::of(operands.weights, operands.batch),
                                    {bits_of(shape.weights) / 8, shape.weight_lines(), shape.weight_line_bytes()},
                                    operands.n,
                                    operands.batch,
                                    tile.shape.rows(),
                                    tile.multicast == Multicast::kWeights,
                                    args.rows.gated ? &args.rows : nullptr},
                                   args.weight_maps);
  }
  args.weight_load.read_once = call.reads_weights_once;
  args.has_out_map = map_output(tile, operands, call.token_batches, args.out_channels, args.out_maps);
}

}  // namespace gs
