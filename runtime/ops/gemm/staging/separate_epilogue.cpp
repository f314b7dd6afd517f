#include "runtime/ops/gemm/staging/separate_epilogue.h"

#include "kernels/epilogue/epilogue_job.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/gemm/staging/row_copies.h"

namespace gs {

GemmSpec sums_spec(const GemmSpec& spec) {
  return {.n = spec.n,
          .k = spec.k,
          .batch = spec.batch,
          .weights = kernel_format(spec.weights),
          .activations = kernel_format(spec.activations),
          .output = Format::kFp32,
          .layout = spec.layout,
          .group_size = spec.group_size,
          .zero_points = spec.zero_points,
          .weight_scale_layout = spec.weight_scale_layout,
          .x_scale_layout = spec.x_scale_layout,
          .batch_invariant = spec.batch_invariant,
          .constant_weights = spec.constant_weights};
}

SeparateEpilogue::SeparateEpilogue(const GemmSpec& spec, const Target& target)
    : spec_(spec), device_(target.device), kernel_(target.catalog.find("epilogue")) {}

Epilogue SeparateEpilogue::reserve_sums(int64_t rows, int64_t parts, std::byte* workspace, Steps& steps) const {
  constexpr int64_t kSumsPerSector = 8;
  Epilogue sums = bare_epilogue(sums_spec(spec_));
  sums.out_stride = round_up(spec_.n, kSumsPerSector).value();
  const Size part_sums = Size(sums.out_stride) * rows;
  sums.out_batch_stride = parts > 1 ? part_sums.value() : 0;
  sums.out = workspace_at<void>(workspace, steps.reserve(part_sums * parts * sizeof(float)));
  return sums;
}

Verdict SeparateEpilogue::list_step(const TileCut& cut, const Epilogue& sums, double tokens, Steps& steps) const {
  constexpr int kChannels = EpilogueJob::kTileChannels;
  // The product's own estimate knows nothing of writing the sums, so this one counts that too.
  constexpr double kBytesPerSum = 12;
  if (const Verdict verdict = cut.check(spec_, kChannels); !verdict) return verdict;
  steps.launch(
      job_launch(kernel_, cut.count(kChannels) * EpilogueJob::kIndicesPerTile, device_),
      [&] { return moving_us(kBytesPerSum * tokens * static_cast<double>(spec_.n), device_); },
      [&] {
        return EpilogueJob{cut.tiles(spec_, kChannels), static_cast<const float*>(sums.out), sums.out_stride};
      });
  return Verdict::accept();
}

}  // namespace gs
