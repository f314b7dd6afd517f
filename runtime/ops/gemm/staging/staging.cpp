#include "runtime/ops/gemm/staging/staging.h"

#include <algorithm>

#include "kernels/staging/repack_job.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/gemm/staging/extents.h"

namespace gs {
namespace {

constexpr int64_t kCacheLineBytes = 128;

int64_t in_whole_lines(int64_t values, Format format) {
  return round_up(values, kCacheLineBytes * 8 / bits_of(format)).value();
}

RowArray<const uint8_t> rows_of(const Matrix& matrix) {
  return {static_cast<const uint8_t*>(matrix.data), bytes_of_values(matrix.row_stride, matrix.format),
          bytes_of_values(matrix.batch_stride, matrix.format)};
}

// Points `matrix` at new room in the workspace.
RowArray<uint8_t> move_to_workspace(Matrix& matrix, Format format, const CopyShape& shape, std::byte* workspace,
                                    Steps& steps) {
  const int64_t row_stride = round_up(shape.padded_row_bytes, kCacheLineBytes).value();
  const Size part_stride = Size(row_stride) * shape.rows;
  auto* data = workspace_at<uint8_t>(workspace, steps.reserve(part_stride * shape.parts));
  matrix.data = data;
  matrix.row_stride = row_stride / (bits_of(format) / 8);
  matrix.batch_stride = part_stride.value() / (bits_of(format) / 8);
  return {data, row_stride, part_stride.value()};
}

GemmSpec staged_spec(const GemmSpec& spec) {
  GemmSpec inner = spec;
  // Packed weights have these zeros already.
  if (has_ragged_rows(spec)) inner.k = in_whole_lines(spec.k, spec.activations);
  // More would reach a group that has no scale.
  if (spec.main_loop() == MainLoop::kWidened) inner.k = round_up(spec.k, kVectorBytes).value();
  if (has_plain_codes(spec)) {
    inner.weight_scale_layout = ScaleLayout::kLinear;
    if (spec.weights == Format::kMxfp4) {
      inner.weights = Format::kBf16;
    } else {
      inner.layout = Layout::kPacked;
    }
  }
  return inner;
}

}  // namespace

Staging::Staging(const GemmSpec& spec, const Target& target)
    : spec_(spec),
      inner_(staged_spec(spec)),
      device_(target.device),
      realign_(target.catalog.find("realign")),
      repack_(target.catalog.find("repack")) {
  if (copies_weights()) inner_.constant_weights = false;  // the step before the product writes them
}

bool Staging::repacks() const { return has_plain_codes(spec_); }

bool Staging::is_possible() const { return find_product(inner_.weights, inner_.activations) != nullptr; }

std::string Staging::suffix() const {
  if (repacks()) return "_repacked";
  if (interleaves()) return "_interleaved";
  return copies_x() ? "_padded" : "";
}

std::vector<const Kernel*> Staging::kernels() const {
  std::vector<const Kernel*> kernels;
  if (repacks()) kernels.push_back(repack_);
  if (copies_x()) kernels.push_back(realign_);
  return kernels;
}

Verdict Staging::list_inputs(StagedCall& call, Steps& steps) const {
  if (repacks()) {
    if (const Verdict verdict = repack(call, steps); !verdict) return verdict;
  }
  RowCopies copies;
  if (!repacks() && (copies_weights() || call.realigns_weights)) stage_weights(call, copies, steps);
  if (copies_x() || call.realigns_x) stage_x(call, copies, steps);
  call.operands.k = inner_.k;
  return copies.list_step(realign_, device_, steps);
}

void Staging::stage_x(StagedCall& call, RowCopies& copies, Steps& steps) const {
  const Format format = spec_.activations;
  const CopyShape shape = {.parts = call.x_parts,
                           .rows = call.x_rows,
                           .row_bytes = bytes_of_values(spec_.k, format),
                           .padded_row_bytes = bytes_of_values(inner_.k, format),
                           .interleaves = interleaves()};
  Matrix& x = call.operands.x;
  const RowArray<const uint8_t> from = rows_of(x);
  copies.add(from, move_to_workspace(x, format, shape, call.workspace, steps), shape);
  if (call.x_parts == 1) x.batch_stride = 0;  // experts share it
}

void Staging::stage_weights(StagedCall& call, RowCopies& copies, Steps& steps) const {
  const CopyShape shape = {.parts = spec_.batch,
                           .rows = spec_.n,
                           .row_bytes = bytes_of_values(spec_.k, spec_.weights),
                           .padded_row_bytes = bytes_of_values(inner_.k, spec_.weights)};
  Matrix& weights = call.operands.weights;
  const RowArray<const uint8_t> from = rows_of(weights);
  copies.add(from, move_to_workspace(weights, spec_.weights, shape, call.workspace, steps), shape);
}

Verdict Staging::repack(StagedCall& call, Steps& steps) const {
  constexpr int64_t kMostIndices = (int64_t{1} << 31) - 1;
  if (spec_.k == 0) return Verdict::refuse("there are no weights to repack");
  const PackedLayout layout = packed_layout_of(spec_);
  const bool widens = inner_.layout == Layout::kPlain;
  const int64_t row_units = widens ? ceil_div(spec_.n, RepackJob::kWidenedRows) : layout.row_tiles();
  const int64_t k_units = widens ? spec_.k / 8 : ceil_div(layout.k_blocks(), RepackJob::kBlocksPerRun);
  const Size indices = Size(row_units) * k_units * spec_.batch * (widens ? 1 : RepackJob::kIndicesPerRun);
  if (indices > kMostIndices || std::max(spec_.n, spec_.k) > kMostIndices / 2) {
    return Verdict::refuse("the weights are too large for the 32-bit indices of repacking");
  }
  const int64_t values = spec_.n * spec_.k;
  const int64_t bytes = spec_.batch * (widens ? bytes_of_values(values, inner_.weights) : layout.bytes());
  auto* out = workspace_at<uint8_t>(call.workspace, steps.reserve(bytes));

  Matrix& weights = call.operands.weights;
  steps.launch(
      job_launch(repack_, indices, device_),
      [&] { return moving_us(static_cast<double>(bytes) * (widens ? 1.1 : 2.5), device_); },
      [&] {
        return RepackJob{.weights = weights,
                         .weights_end = end_of(weights, spec_.batch, spec_.n, spec_.k),
                         .layout = layout,
                         .out = out,
                         .row_units = Divisor::of(row_units),
                         .k_units = Divisor::of(k_units),
                         .group_size = Divisor::of(block_length(spec_)),
                         .n = static_cast<int32_t>(spec_.n),
                         .indices = static_cast<int32_t>(indices.value())};
      });
  weights = packed_weights(inner_, out);
  if (widens) {
    weights.layout = Layout::kPlain;
    weights.row_stride = spec_.k;
    weights.batch_stride = values;
  }
  return Verdict::accept();
}

int64_t spare_bytes_for_x(const GemmSpec& spec, Size rows) {
  // Past this the unaligned kernel takes the call, where it can.
  constexpr int64_t kMostSpareBytes = int64_t{32} << 20;
  if (has_ragged_rows(spec) || widens_activations(spec.product()) || spec.act_order) return 0;
  const Size bytes = rows * round_up(bytes_of_values(spec.k, spec.activations), kCacheLineBytes);
  const Size with_alignment = round_up(bytes, Plan::kWorkspaceAlignment);
  const bool has_no_other_way = spec.batch_invariant || spec.is_lossless() || spec.needs_tile_kernel();
  return has_no_other_way ? with_alignment.value() : std::min(with_alignment.value(), kMostSpareBytes);
}

}  // namespace gs
