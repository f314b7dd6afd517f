// The token loader that quantises BF16 to FP8 as it loads, to the bits of the quantize operation. It is for tiles that
// hold one token, where repeating that work in every CTA takes less time than a launch for it.
//
// One warp loads. A lane takes a run of 16 values, so a pass of the warp fills one stage or several. The stage's other
// rows stay stale: they reach only outputs that are never stored.
#pragma once

#include "kernels/formats/fp8_scales.h"
#include "kernels/gemm/sm90/pipeline.h"
#include "kernels/gemm/tile/token_rows.h"
#include "kernels/quantize/run_memory.h"

namespace gs {

// A lane's run of a row of BF16. Past the row's end it holds zeros.
class TokenRun {
 public:
  GS_DEVICE TokenRun() : values_(nullptr, 0, 0) {}
  GS_DEVICE TokenRun(const uint8_t* row, int first, int end)
      : values_(first < end ? row : nullptr, first, min(end - first, kQuantizeRun)) {}

  // Raises both halves of `peaks` to this run's magnitudes. Those are kept so far up that infinity and NaN are
  // negative.
  GS_DEVICE void raise(uint32_t& peaks) const {
#pragma unroll
    for (const uint32_t pair : values_.pairs) {
      asm("max.s16x2 %0, %0, %1;" : "+r"(peaks) : "r"((pair & 0x7FFF7FFF) + kZeroPeaks));
    }
  }

  // From the largest finite value in each group of kLanes lanes.
  template <int kLanes>
  GS_DEVICE static float scale_of(uint32_t peaks) {
    uint32_t bits = max((peaks - kZeroPeaks) << 16, (peaks - kZeroPeaks) & 0xFFFF0000);
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) bits = max(bits, __shfl_xor_sync(~0U, bits, distance));
    return scale_for_peak(Tile::kType, float_from_bits(bits));
  }

  GS_DEVICE uint4 codes(float scale) const {
    const float inverse = 1 / scale;
    const auto scaled = [&](int index) { return scaled_or_nan(values_.at(Format::kBf16, index), inverse); };
    const auto word = [&](int at) {
      return e4m3_pair(scaled(at), scaled(at + 1)) | e4m3_pair(scaled(at + 2), scaled(at + 3)) << 16;
    };
    return {word(0), word(4), word(8), word(12)};
  }

  static constexpr uint32_t kZeroPeaks = 0x00800080;

 private:
  RunPairs values_;
};

class QuantizingTokens : public GroupedRows {
 public:
  using Args = GroupedKernelArgs<Sm90Args>;

  static constexpr bool kUsesCpAsync = false;

  GS_DEVICE static int expected_bytes(const Args& /*args*/, const WorkItem& /*item*/) { return 0; }

  GS_DEVICE void begin(const Args& args, const WorkItem& item, int lane) {
    row_ = row_of(args, item);
    end_ = min(values_in_row(args), item.step_end * kStageValues);
    for (int pass = 0; pass < 2; ++pass) ahead_[pass] = fetch(item.step_begin + pass * kPassStages, lane);
    if constexpr (!Tile::kHasBlockScales) scale_ = row_scale(args, item, lane);
  }

  GS_DEVICE void load(const Args& args, const WorkItem& item, int step, int slot, uint32_t full, int lane) {
    const int stage_of_pass = (step - item.step_begin) % kPassStages;
    if (stage_of_pass == 0) quantize_pass(step, lane);
    if (lane / kStageRuns == stage_of_pass) {
      const int chunk = lane % kStageRuns / kRunsPerFp8Block;
      const int run = lane % kRunsPerFp8Block;  // the swizzle leaves the first row as it is
      shared_at<uint4>(token_stage(args.core, slot) + chunk * Tile::kTokens * kChunkBytes)[run] = codes_;
      if (Tile::kHasBlockScales && run == 0) {
        shared_at<float>(scale_stage(args.core, slot))[chunk * Tile::kChunkScales] = scale_;
      }
    }
    ptx::mbarrier_arrive(full);  // the consumers fence: here that would wait for the loads ahead
  }

  // The scale warp finds a row's scale for itself, while the loader does.
  GS_DEVICE static void fold_scales(const Args& args, const WorkItem& item, int lane) {
    if constexpr (!Tile::kHasBlockScales) {
      const float scale = row_scale(args, item, lane);
      if (lane == 0) shared_at<ScaleBias>(args.core.shared.scale_bias)->token_scales[0] *= scale;
    }
    GroupedRows::fold_scales(args, item, lane);
  }

 private:
  static constexpr int kStageValues = Tile::kChunks * Tile::kChunkK;
  static constexpr int kStageRuns = kStageValues / kQuantizeRun;
  static constexpr int kPassStages = kQuantizingPassValues / kStageValues;
  static constexpr int kPassesInFlight = 4;

  GS_DEVICE static int values_in_row(const Args& args) { return args.gathered.row_bytes / 2; }

  GS_DEVICE static const uint8_t* row_of(const Args& args, const WorkItem& item) {
    return args.gathered.data + int64_t{source_row(args, item, item.token)} * args.gathered.stride_bytes;
  }

  GS_DEVICE static float row_scale(const Args& args, const WorkItem& item, int lane) {
    const uint8_t* row = row_of(args, item);
    const int end = values_in_row(args);
    uint32_t peaks = TokenRun::kZeroPeaks;
#pragma unroll 1
    for (int first = 0; first < end; first += kPassesInFlight * kQuantizingPassValues) {
      TokenRun runs[kPassesInFlight];
#pragma unroll
      for (int pass = 0; pass < kPassesInFlight; ++pass) {
        runs[pass] = {row, first + pass * kQuantizingPassValues + lane * kQuantizeRun, end};
      }
#pragma unroll
      for (const TokenRun& run : runs) run.raise(peaks);
    }
    return TokenRun::scale_of<32>(peaks);
  }

  GS_DEVICE TokenRun fetch(int step, int lane) const { return {row_, step * kStageValues + lane * kQuantizeRun, end_}; }

  GS_DEVICE void quantize_pass(int step, int lane) {
    if constexpr (Tile::kHasBlockScales) {
      uint32_t peaks = TokenRun::kZeroPeaks;
      ahead_[0].raise(peaks);
      scale_ = TokenRun::scale_of<kRunsPerFp8Block>(peaks);
    }
    codes_ = ahead_[0].codes(scale_);
    ahead_[0] = ahead_[1];
    ahead_[1] = fetch(step + 2 * kPassStages, lane);
  }

  const uint8_t* row_;
  int end_;
  TokenRun ahead_[2];
  uint4 codes_;
  float scale_;
};

}  // namespace gs
