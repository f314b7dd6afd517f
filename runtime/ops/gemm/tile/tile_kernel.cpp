#include "runtime/ops/gemm/tile/tile_kernel.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/device/tensor_map.h"

namespace gs {
namespace {

constexpr int64_t kCopyAlignment = 16;
constexpr int64_t kLargestCoordinate = (int64_t{1} << 31) - 2048;  // a tile or two may hang over the edge
constexpr int64_t kLargestCopyStride = int64_t{1} << 39;           // gated maps double or octuple theirs

// A row-major array as the copy engine sees it. Strides are in bytes.
struct CopiedArray {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t batch_stride = 0;

  static CopiedArray of(const void* data, Format format, int64_t row_stride, int64_t batch_stride, int64_t batches) {
    const int bytes = bits_of(format) / 8;
    return {data, (Size(row_stride) * bytes).value(),
            batches > 1 ? (Size(batch_stride) * bytes).value() : kCopyAlignment};
  }
  static CopiedArray of(const Matrix& matrix, int64_t batches) {
    return of(matrix.data, matrix.format, matrix.row_stride, matrix.batch_stride, batches);
  }

  int64_t misalignment() const { return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kCopyAlignment); }
  bool is_aligned() const {
    return misalignment() == 0 && row_stride % kCopyAlignment == 0 && batch_stride % kCopyAlignment == 0;
  }
  bool strides_fit() const { return row_stride < kLargestCopyStride / 16 && batch_stride < kLargestCopyStride; }
};

Verdict check_copied_arrays(const CopiedArray& x, const CopiedArray& weights) {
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

Verdict check_gated_rows(const TileKernel& tile) {
  const RowOrder& rows = tile.packed.rows;
  if (!rows.gated || is_four_bit(tile.shape.weights)) return Verdict::accept();
  if (tile.shape.has_block_scales() && !rows.interleaved && !tile.shape.pairs_block_scales()) {
    return Verdict::refuse("gate and up rows with block scales of their own need tiles of a multiple of 64 rows");
  }
  if (tile.multicast == Multicast::kWeights && tile.shape.rows() % 32 != 0) {
    return Verdict::refuse("two blocks cannot share the gate and up pairs of {} rows evenly", tile.shape.rows());
  }
  // 32 channels share a pair of block scales.
  const int multiple = tile.shape.has_block_scales() && !rows.interleaved ? 32 : 8;
  if (rows.channels % multiple != 0) {
    return Verdict::refuse("pairing gate and up rows needs a multiple of {} channels, not {}", multiple, rows.channels);
  }
  return Verdict::accept();
}

struct BoxRequest {
  CopiedArray array;
  int64_t rows = 0;
  int64_t batches = 0;
  int tile_rows = 0;
  bool shared_by_pair = false;
  const RowOrder* gated = nullptr;
  bool tiles_start_anywhere = false;
};

// A few rows of zeros cost less than a box of their own.
int64_t row_end_of(const BoxRequest& request) {
  constexpr int64_t kFewestRowsSpared = 16;
  if (request.tiles_start_anywhere) return std::numeric_limits<int32_t>::max();
  const int64_t rows = request.gated != nullptr ? request.gated->tile_rows() : request.rows;
  const int64_t padded = ceil_div(rows, request.tile_rows) * request.tile_rows;
  return padded - rows < kFewestRowsSpared ? padded : rows;
}

BoxLoad map_operand(const TileKernel& tile, const BoxRequest& request, BoxMaps& maps) {
  const TileShape& shape = tile.shape;
  const int64_t k = tile.packed.k;
  const int64_t stride = request.array.row_stride;
  const int box_rows = request.shared_by_pair ? request.tile_rows / 2 : request.tile_rows;
  const int64_t row_end = row_end_of(request);
  const int edge_rows = request.tiles_start_anywhere ? 0 : static_cast<int>(row_end % box_rows);
  BoxMode mode = BoxMode::kEachChunk;
  TensorView view = {.base = request.array.data,
                     .element_bytes = bits_of(shape.activations) / 8,
                     .rank = 5,
                     .extents = {k, request.rows, 1, 1, request.batches},
                     .stride_bytes = {0, stride, kChunkBytes, kChunkBytes, request.array.batch_stride},
                     .box = {shape.chunk_k(), box_rows, 1, 1, 1},
                     .swizzle_bytes = kChunkBytes};
  if (const RowOrder* order = request.gated) {
    mode = BoxMode::kGatedRows;
    view.extents = {k, 8, 2, order->channels / 8, request.batches};
    view.stride_bytes = {0, order->row_of(1, 0) * stride, order->row_of(0, 1) * stride, order->row_of(8, 0) * stride,
                         request.array.batch_stride};
    view.box = {shape.chunk_k(), 8, 2, box_rows / 16, 1};
  } else if (shape.chunks() > 1 && k % shape.chunk_k() == 0 && !request.shared_by_pair && edge_rows == 0) {
    mode = BoxMode::kWholeStage;
    view.extents = {shape.chunk_k(), request.rows, k / shape.chunk_k(), 1, request.batches};
    view.box[2] = shape.chunks();
  }
  if (k > 0) encode_tensor_map(view, maps.whole);
  if (k > 0 && edge_rows > 0) {
    const bool is_gated = mode == BoxMode::kGatedRows;
    view.box[is_gated ? 3 : 1] = is_gated ? edge_rows / 16 : edge_rows;
    encode_tensor_map(view, maps.edge);
  }
  return {mode, static_cast<int32_t>(row_end), request.shared_by_pair ? 1 : 0, 0};
}

// False if the output must be stored from registers instead.
bool map_output(const TileKernel& tile, const GemmOperands& operands, int64_t batches, int64_t out_channels,
                TensorMap& map) {
  const Epilogue& epilogue = operands.epilogue;
  const RowOrder& rows = tile.packed.rows;
  if (!tile.shape.throughput || !is_16_bit(epilogue.out_format) || out_channels % 8 != 0) return false;
  const CopiedArray out =
      CopiedArray::of(epilogue.out, epilogue.out_format, epilogue.out_stride, epilogue.out_batch_stride, batches);
  if (!out.is_aligned() || !out.strides_fit()) return false;
  const int columns = tile.shape.piece_columns();
  const int channels = (tile.shape.weights_on_a ? 64 : columns) / (rows.gated ? 2 : 1);
  encode_tensor_map({.base = out.data,
                     .element_bytes = 2,
                     .rank = 3,
                     .extents = {out_channels, operands.m, batches},
                     .stride_bytes = {0, out.row_stride, out.batch_stride},
                     .box = {channels, tile.shape.weights_on_a ? columns : 64, 1},
                     .swizzle_bytes = channels > 8 ? 2 * channels : 0},
                    map);
  return true;
}

void describe_weights(const TileKernel& tile, const GemmOperands& operands, TensorCoreArgs& args) {
  const Matrix& weights = operands.weights;
  if (is_four_bit(weights.format)) {
    args.weight_load = {};
    args.packed = {.data = static_cast<const uint8_t*>(weights.data),
                   .batch_stride = weights.batch_stride,
                   .row_factors_offset = tile.packed.row_factors_offset(),
                   .format = tile.packed.format,
                   .block_bytes = tile.packed.format.block_bytes(),
                   .row_tiles = static_cast<int32_t>(tile.packed.row_tiles())};
    return;
  }
  args.weight_load =
      map_operand(tile,
                  {CopiedArray::of(weights, operands.batch), operands.n, operands.batch, tile.shape.rows(),
                   tile.multicast == Multicast::kWeights, args.rows.gated ? &args.rows : nullptr},
                  args.weight_maps);
}

BlockScales block_scales_of(const Matrix& matrix) {
  return {static_cast<const float*>(matrix.scales), matrix.scale_stride, matrix.scale_batch_stride};
}

void describe_epilogue(const TileKernel& tile, const GemmOperands& operands, int64_t batches, TensorCoreArgs& args) {
  const Epilogue& epilogue = operands.epilogue;
  const bool has_bias = epilogue.bias != nullptr;
  const bool has_row_factors = tile.shape.weights == Format::kNvfp4 || tile.shape.weights == Format::kMxfp4;
  args.epilogue = epilogue;
  args.has_row_terms = has_row_factors || epilogue.alpha.values != nullptr ||
                       epilogue.channel_scales.values != nullptr || (has_bias && epilogue.bias_token_stride == 0);
  const bool is_linear = epilogue.nonlinearity == Nonlinearity::kNone && std::isinf(epilogue.limit);
  args.has_rare_steps = (has_bias && epilogue.bias_token_stride != 0) || epilogue.out_scale != nullptr ||
                        !(is_linear || epilogue.nonlinearity == Nonlinearity::kSwiglu);
  args.has_out_map = map_output(tile, operands, batches, args.out_channels, args.out_map);
  const auto halves = static_cast<int64_t>(reinterpret_cast<uintptr_t>(epilogue.out) / 2);
  args.stores_pairs =
      is_16_bit(epilogue.out_format) &&
      (halves | args.out_channels | epilogue.out_stride | (batches > 1 ? epilogue.out_batch_stride : 0)) % 2 == 0;
}

}  // namespace

TileKernel TileKernel::of(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs,
                          const GemmSpec& spec, const DeviceDescription& device) {
  const RingKnobs knobs = RingKnobs::from(launch_knobs);
  TileKernel tile;
  tile.kernel = &kernel;
  tile.shape = shape;
  tile.packed = {PackedFormat::of(spec.weights, spec.activations, spec.group_size, spec.zero_points),
                 RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order), spec.k};
  tile.ring =
      fit_ring(shape, tile.packed.format.block_bytes(), knobs, device.limits.shared_bytes, device.shared_bytes_per_sm);
  tile.split_k = knobs.split_k;
  const int64_t by_memory = device.shared_bytes_per_sm / (tile.ring.shared_bytes + 1024);
  const int64_t warps_per_sm = 4 * (512 / round_up(std::max(kernel.registers, 32), 8).value());
  tile.resident_blocks =
      static_cast<int>(std::max<int64_t>(1, std::min(by_memory, warps_per_sm / (shape.threads() / 32))));
  return tile;
}

Launch TileKernel::launch(Size clusters) const {
  return {.kernel = kernel,
          .grid = {.x = clusters * cluster_size()},
          .block = {.x = shape.threads()},
          .cluster = {.x = cluster_size()},
          .shared_bytes = ring.shared_bytes};
}

bool takes_formats(const TileShape& shape, const GemmSpec& spec) {
  const auto unscaled = [](Format format) { return format == Format::kFp8Row ? Format::kFp8 : format; };
  return shape.weights == unscaled(spec.weights) && shape.activations == unscaled(spec.activations) &&
         is_four_bit(spec.weights) == (spec.layout == Layout::kPacked);
}

Verdict check_tile_operands(const TileKernel& tile, const GemmSpec& spec, int64_t m, const GemmOperands* operands) {
  if (const int64_t largest = std::max({m, spec.n, spec.k, spec.batch}); largest > kLargestCoordinate) {
    return Verdict::refuse("a size of {} passes the {} that TMA coordinates reach", largest, kLargestCoordinate);
  }
  if (tile.split_k > std::max<int64_t>(tile.k_steps(), 1)) {
    return Verdict::refuse("{} slices of split-K are more than K's {} stages", tile.split_k, tile.k_steps());
  }
  if (const Verdict verdict = check_gated_rows(tile); !verdict) return verdict;
  if (spec.k == 0) return Verdict::accept();
  const bool is_packed = is_four_bit(spec.weights);
  if (operands == nullptr) {
    const auto dense = [&](Format format, int64_t rows) {
      return CopiedArray::of(nullptr, format, spec.k, (Size(rows) * spec.k).value(), spec.batch);
    };
    return check_copied_arrays(dense(spec.activations, m), is_packed ? CopiedArray{} : dense(spec.weights, spec.n));
  }
  const Matrix& weights = operands->weights;
  return check_copied_arrays(CopiedArray::of(operands->x, spec.batch),
                             is_packed ? CopiedArray{weights.data, 0, spec.batch > 1 ? weights.batch_stride : 0}
                                       : CopiedArray::of(weights, spec.batch));
}

void fill_tile_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, TensorCoreArgs& args) {
  args.shared = tile.ring.layout;
  args.stages = tile.ring.stages;
  args.k_chunks = static_cast<int32_t>(ceil_div(operands.k, tile.shape.chunk_k()));
  args.split_k = Divisor::of(tile.split_k);
  args.cluster_size = tile.cluster_size();
  args.multicasts = tile.multicast != Multicast::kNone;
  args.constant_weights = call.constant_weights;
  args.rows = tile.packed.rows;
  args.out_channels = static_cast<int32_t>(args.rows.channels - call.padding_channels);
  if (call.maps_tokens) {
    args.token_load =
        map_operand(tile,
                    {CopiedArray::of(operands.x, call.token_batches), operands.m, call.token_batches,
                     tile.shape.tokens(), tile.multicast == Multicast::kTokens, nullptr, !call.tokens_fill_tiles},
                    args.token_maps);
  }
  describe_weights(tile, operands, args);
  args.weight_load.read_once = call.reads_weights_once;
  args.token_block_scales = block_scales_of(operands.x);
  args.weight_block_scales = block_scales_of(operands.weights);
  describe_epilogue(tile, operands, call.token_batches, args);
}

}  // namespace gs
