// Stands in for the GEMV, with one deliberate fault in each cubin. The knobs "weights" and "tileM" choose it.
#include "kernels/args/gemv.h"
#include "kernels/epilogue/epilogue_math.h"

namespace gs {

enum class Fault { kDropsLastTerm, kTraps, kHangs, kWritesNothing, kOverruns, kWrongAtThreeTokens, kReadsWild, kNone };

constexpr auto kFault =
    static_cast<Fault>((Format::GS_WEIGHTS == Format::kFp16 ? 4 : 0) + GS_TILE_M / 2 - GS_TILE_M / 8);

GS_DEVICE float value_at(const Matrix& matrix, int64_t row, int64_t k) {
  return half_to_float(matrix.format, static_cast<const uint16_t*>(matrix.data)[row * matrix.row_stride + k]);
}

GS_DEVICE void run_faultily(const GemvArgs& args) {
  const GemmOperands& operands = args.operands;
  auto* out = static_cast<volatile uint16_t*>(operands.epilogue.out);
  if (kFault == Fault::kTraps) __trap();
  if (kFault == Fault::kWritesNothing) return;
  while (kFault == Fault::kHangs && out[-1] != 0) __nanosleep(1000);  // a guard band, which nothing clears
  if (kFault == Fault::kReadsWild) out[0] = out[int64_t{1} << 44];
  if (kFault == Fault::kOverruns) out[operands.m * operands.epilogue.out_stride] = 0;

  const bool drops_a_term =
      kFault == Fault::kDropsLastTerm || (kFault == Fault::kWrongAtThreeTokens && operands.m == 3);
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < operands.m * operands.n; i += gridDim.x * blockDim.x) {
    const int64_t token = i / operands.n;
    const int64_t row = i % operands.n;
    float sum = 0;
    for (int64_t k = 0; k < operands.k - (drops_a_term ? 1 : 0); ++k) {
      sum += value_at(operands.x, token, k) * value_at(operands.weights, row, k);
    }
    finish_output(operands.epilogue, args.units.order, 0, token, row, sum, 0);
  }
}

}  // namespace gs

extern "C" __global__ void GS_ENTRY(const __grid_constant__ gs::GemvArgs args) { gs::run_faultily(args); }
