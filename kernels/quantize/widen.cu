// Widens FP8 or NVFP4 activations to BF16, exactly, on any grid. A thread takes 16 values at a time.
#include "kernels/args/quantize.h"
#include "kernels/formats/half_pair.h"
#include "kernels/formats/scale_layout.h"
#include "kernels/primitives/global_memory.h"
#include "kernels/primitives/grid_stride.h"
#include "kernels/primitives/pdl.h"

namespace gs {

GS_DEVICE void widen_run(const Matrix& x, int64_t k, int64_t part, int64_t token, int64_t run, Words<4>* to) {
  const auto* codes = static_cast<const uint8_t*>(x.data);
  const int64_t first = part * x.batch_stride + token * x.row_stride + run * kQuantizeRun;
  Words<4> pairs[2];
  if (x.format == Format::kNvfp4) {
    const int64_t at = part * x.scale_batch_stride + scale_offset(x.scale_layout, token, run, x.scale_stride);
    const float scale = e4m3_to_float(static_cast<const uint8_t*>(x.scales)[at]);
    for (int i = 0; i < 8; ++i) {
      const uint32_t both = codes[first / 2 + i];
      pairs[i / 4].at[i % 4] = make_pair(Format::kBf16, e2m1_to_float(both) * scale, e2m1_to_float(both >> 4) * scale);
    }
  } else {
    const auto value = [&](int i) { return i < 8 || run * kQuantizeRun + 8 < k ? e4m3_to_float(codes[first + i]) : 0; };
    for (int i = 0; i < 8; ++i) pairs[i / 4].at[i % 4] = make_pair(Format::kBf16, value(2 * i), value(2 * i + 1));
  }
  to[0] = pairs[0];
  to[1] = pairs[1];
}

}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kJobThreads) GS_ENTRY(const __grid_constant__ gs::WidenArgs args) {
  using namespace gs;
  // The product may fetch constant weights meanwhile; it waits for this kernel before it reads anything else.
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();
  const int64_t runs = (args.k + kQuantizeRun - 1) / kQuantizeRun;
  for_each_index(args.batch * args.m * runs, [&](int64_t index) {
    const int64_t line = index / runs;
    const int64_t part = args.batch == 1 ? 0 : line / args.m;
    widen_run(args.x, args.k, part, line - part * args.m, index - line * runs,
              static_cast<Words<4>*>(args.out) + 2 * index);
  });
}
