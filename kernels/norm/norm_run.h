// 16 neighbouring values of one row on their way through the norm, for the kernel and the host backend alike.
#pragma once

#include "kernels/args/norm.h"
#include "kernels/quantize/runs.h"

namespace gs {

// The residual may be updated in place, so only the last reading of a run may store it.
enum class Reading { kFirst, kLast };

GS_PORTABLE float inverse_rms(const NormArgs& args, float squares) {
  return 1 / sqrtf(squares / static_cast<float>(args.rows.k) + args.epsilon);
}

// Its values are (x + residual) * weight, in FP32. The row's factor comes last, so that their peak times it is the
// result's peak.
class NormRun : public QuantizeRun {
 public:
  GS_PORTABLE NormRun(const NormArgs& args, int64_t row, int64_t run, Reading reading)
      : NormRun(
            args, row, run, reading, RunPairs(args.weight, run * kQuantizeRun, count_of(args.rows, row, run)),
            RunPairs(args.residual, row * args.residual_stride + run * kQuantizeRun, count_of(args.rows, row, run))) {}

  GS_PORTABLE float squares() const { return squares_; }

  GS_PORTABLE NormRun& times(float factor) {
    for (int i = 0; i < kQuantizeRun; ++i) values()[i] = i < count() ? values()[i] * factor : 0;
    return *this;
  }

  // In any format but FP8 blocks. `scale` is the row's or the tensor's.
  GS_PORTABLE void store(const QuantizeOperands& rows, float scale) const {
    if (is_16_bit(rows.output)) return store_unscaled();
    if (rows.has_row_scales()) return store_bytes(1 / scale, OnInfinity::kNan);
    store_under_tensor_scale(1 / scale, false);
  }

 private:
  GS_PORTABLE NormRun(const NormArgs& args, int64_t row, int64_t run, Reading reading, const RunPairs& weights,
                      const RunPairs& residual)
      : QuantizeRun(args.rows, 0, row, run) {
    const Format format = args.rows.input;
    for (int i = 0; i < kQuantizeRun; ++i) values()[i] += residual.at(format, i);
    if (args.residual != nullptr && reading == Reading::kLast) {
      store_run(args.residual_out, format, row * args.residual_out_stride + run * kQuantizeRun, count(), values());
    }
    for (int i = 0; i < kQuantizeRun; ++i) {
      squares_ = fmaf(values()[i], values()[i], squares_);
      values()[i] *= weights.at(format, i) + args.weight_offset;
    }
  }

  float squares_ = 0;
};

// `peak` is that of the row's results.
GS_PORTABLE float norm_scale(const QuantizeOperands& rows, float peak) {
  if (rows.has_row_scales()) return own_scale(rows, peak);
  return rows.tensor_scale == nullptr ? 1 : *rows.tensor_scale;
}

}  // namespace gs
