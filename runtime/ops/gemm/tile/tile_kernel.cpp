#include "runtime/ops/gemm/tile/tile_kernel.h"

#include <algorithm>
#include <cmath>

namespace gs {
namespace {

PackedWeights packed_weights_of(const TileKernel& tile, const Matrix& weights) {
  return {.data = static_cast<const uint8_t*>(weights.data),
          .batch_stride = weights.batch_stride,
          .row_factors_offset = tile.packed.row_factors_offset(),
          .format = tile.packed.format,
          .block_bytes = tile.packed.format.block_bytes(),
          .row_tiles = static_cast<int32_t>(tile.packed.row_tiles()),
          .k_blocks = static_cast<int32_t>(tile.packed.k_blocks())};
}

BlockScales block_scales_of(const Matrix& matrix) {
  return {static_cast<const float*>(matrix.scales), matrix.scale_stride, matrix.scale_batch_stride};
}

ScaleColumns scale_columns_of(const TileShape& shape, const GemmOperands& operands) {
  const int64_t length = operands.weights.group_size;
  return {Divisor::of(length / shape.scaled_k), static_cast<int32_t>(ceil_div(operands.k, length) - 1),
          operands.weights.scale_layout};
}

// Whether a group may end within the usual length of a scaled sum. One that is a whole row does not.
bool has_short_groups(const GemmSpec& spec) {
  const int usual = scaled_k_of(spec.product(), false);
  return usual > 0 && spec.group_size > 0 && spec.group_size % usual != 0;
}

void describe_epilogue(const TileKernel& tile, const GemmOperands& operands, int64_t batches, TileArgs& args) {
  const Epilogue& epilogue = operands.epilogue;
  const bool has_bias = epilogue.bias != nullptr;
  const bool has_row_factors = traits_of(tile.shape.weights).element == Element::kE2m1;
  args.epilogue = epilogue;
  if (epilogue.out_format == Format::kFp8Block) {
    args.out_scales = static_cast<float*>(operands.out_scales);
    args.out_scale_stride = operands.out_scale_stride;
  }
  args.has_row_scale_bias = has_row_factors || epilogue.alpha.values != nullptr ||
                            epilogue.channel_scales.values != nullptr || (has_bias && epilogue.bias_token_stride == 0);
  const bool is_linear = epilogue.nonlinearity == Nonlinearity::kNone && std::isinf(epilogue.limit);
  args.has_general_epilogue = (has_bias && epilogue.bias_token_stride != 0) || epilogue.out_scale != nullptr ||
                              !(is_linear || epilogue.nonlinearity == Nonlinearity::kSwiglu);
  const auto halves = static_cast<int64_t>(reinterpret_cast<uintptr_t>(epilogue.out) / 2);
  args.stores_pairs =
      is_16_bit(epilogue.out_format) &&
      (halves | args.out_channels | epilogue.out_stride | (batches > 1 ? epilogue.out_batch_stride : 0)) % 2 == 0;
}

}  // namespace

int resident_blocks_of(const Kernel& kernel, int threads, int64_t shared_bytes, const DeviceDescription& device) {
  const int64_t by_memory = device.shared_bytes_per_sm / (shared_bytes + 1024);
  const int64_t warps_per_sm = 4 * (512 / round_up(std::max(kernel.registers, 32), 8).value());
  return static_cast<int>(std::max<int64_t>(1, std::min(by_memory, warps_per_sm / (threads / 32))));
}

Size TileKernel::split_k_counter_bytes(Size tiles) const {
  return round_up(tiles * shape.row_groups() * sizeof(uint64_t), Plan::kWorkspaceAlignment);
}

Size TileKernel::split_k_bytes(Size tiles) const {
  if (has_clusters || split_k == 1) return 0;
  return split_k_counter_bytes(tiles) + tiles * split_k * shape.accumulator_bytes();
}

Launch TileKernel::launch(Size clusters) const {
  if (!has_clusters) {
    return {.kernel = kernel, .grid = {clusters, split_k}, .block = {threads}, .shared_bytes = ring.shared_bytes};
  }
  return {.kernel = kernel,
          .grid = {.x = clusters * cluster_size()},
          .block = {.x = threads},
          .cluster = {.x = cluster_size()},
          .shared_bytes = ring.shared_bytes};
}

bool takes_formats(const TileShape& shape, const GemmSpec& spec) {
  return shape.weights == kernel_format(spec.weights) && shape.activations == kernel_format(spec.activations) &&
         shape.decodes() == (spec.layout == Layout::kPacked) &&
         shape.scaled_k == scaled_k_of(spec.product(), has_short_groups(spec)) &&
         (shape.scaled_k > 0 || shape.has_fp16_scales == spec.has_fp16_scales());
}

bool gates_whole_fp8_blocks(const GemmSpec& spec) {
  return spec.nonlinearity == Nonlinearity::kSwiglu && !varies_by_token(spec.bias) &&
         spec.out_width() % traits_of(Format::kFp8Block).block == 0;
}

Verdict check_tile_work(const TileKernel& tile, const GemmSpec& spec, const TileWork& work) {
  if (spec.batch_invariant && (tile.split_k > 1 || tile.shape.k_slices > 1 || work.is_stream_k)) {
    return Verdict::refuse("it splits K, which a batch-invariant product may not");
  }
  constexpr int64_t kMostInt8K = (int64_t{1} << 17) - 1;
  if (spec.activations == Format::kInt8 && spec.k > kMostInt8K) {
    return Verdict::refuse("a K of {} could overflow its 32-bit sums, which hold {} terms", spec.k, kMostInt8K);
  }
  const int tile_tokens = tile.shape.tokens();
  if (const int most = work.most_narrow_tiles * tile_tokens; tile_tokens < kLeastWideTokens && work.tokens > most) {
    return Verdict::refuse("a tile of {} tokens serves up to {} for each matrix of weights, not {}", tile_tokens, most,
                           static_cast<int64_t>(std::ceil(work.tokens)));
  }
  if (work.k_parts > std::max<int64_t>(tile.k_steps(), 1)) {
    return Verdict::refuse("{} slices of split-K are more than K's {} stages", work.k_parts, tile.k_steps());
  }
  return Verdict::accept();
}

Verdict check_tile_count(Size tiles, int64_t most) {
  if (tiles > most) return Verdict::refuse("{} tiles are more than its 32-bit indices count", tiles.value());
  return Verdict::accept();
}

Verdict check_split_k_bytes(Size bytes, int64_t most) {
  if (bytes > most) return Verdict::refuse("{} bytes of partial sums are too many for split-K to win", bytes.value());
  return Verdict::accept();
}

Verdict check_gated_block_scales(const TileKernel& tile) {
  const RowOrder& rows = tile.packed.rows;
  if (!tile.shape.has_block_scales() || !rows.gated || rows.interleaved) return Verdict::accept();
  if (!tile.shape.pairs_block_scales()) {
    return Verdict::refuse("gate and up rows with block scales of their own need tiles of a multiple of 64 rows");
  }
  // 32 channels share a pair of block scales.
  if (rows.channels % 32 != 0) {
    return Verdict::refuse("pairing gate and up rows needs a multiple of {} channels, not {}", 32, rows.channels);
  }
  return Verdict::accept();
}

void fill_tile_args(const TileKernel& tile, const GemmOperands& operands, const TileCall& call, TileArgs& args) {
  args.shared = tile.ring.layout;
  args.stages = tile.ring.stages;
  args.tile_tokens = tile.shape.tokens();
  args.k_chunks = static_cast<int32_t>(ceil_div(operands.k, tile.shape.chunk_k()));
  args.split_k = Divisor::of(tile.split_k);
  args.cluster_size = tile.cluster_size();
  args.multicast = tile.multicast;
  args.constant_weights = call.constant_weights;
  args.sums_in_order = call.batch_invariant;
  args.trigger_after_wait = call.triggers_after_wait;
  args.rows = tile.packed.rows;
  args.out_channels = static_cast<int32_t>(args.rows.channels - call.padding_channels);
  if (tile.shape.decodes()) args.packed = packed_weights_of(tile, operands.weights);
  args.token_block_scales = block_scales_of(operands.x);
  args.weight_block_scales = block_scales_of(operands.weights);
  if (tile.shape.widens() && tile.shape.scaled_k > 0) args.scale_columns = scale_columns_of(tile.shape, operands);
  describe_epilogue(tile, operands, call.token_batches, args);
}

}  // namespace gs
