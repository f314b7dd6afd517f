#include "runtime/ops/gemm/sm90/sm90_kernel.h"

#include <algorithm>

#include "kernels/args/sm90_shape.h"
#include "runtime/registry/families/sm90.h"

namespace gs {
namespace {

// The cycles here are a least-squares fit of this main loop, so they include its waits.
double wgmma_cycles(const TileShape& shape, double warpgroups, const KernelCosts& costs) {
  const double columns = shape.used_n();
  if (shape.weights_pass_registers()) {
    const double decoding = (34.4 + 7.4 / warpgroups) * shape.chunk_k() / kPackedK;
    const double scaling = shape.scaled_k > 0 ? columns / 16 * shape.chunk_k() / shape.scaled_k : 0;
    return std::max(columns * costs.wgmma_column_cycles, decoding + columns / 4) + scaling;
  }
  const double cycles = std::max(columns * costs.wgmma_column_cycles, 34 + columns / 4);
  if (!shape.promotes()) return cycles;
  const double promotion = columns * (shape.has_block_scales() && shape.weights_on_a ? 0.1 : 0.03);
  return std::max(cycles, (cycles + promotion) / warpgroups);
}

double sm90_stage_cycles(const TileShape& shape, double warpgroups, const KernelCosts& costs) {
  constexpr double kBarrierCycles = 96;
  const int instructions = 4 * shape.chunks() * shape.tile_m / 64;
  return instructions * wgmma_cycles(shape, warpgroups, costs) + kBarrierCycles / warpgroups;
}

}  // namespace

TileKernel sm90_kernel(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs, const GemmSpec& spec,
                       const DeviceDescription& device) {
  const RingKnobs knobs = RingKnobs::from(launch_knobs);
  const PackedLayout packed = packed_layout_of(spec);
  const int threads = Sm90Shape{shape}.threads();
  const Ring ring =
      fit_sm90_ring(shape, packed.format.block_bytes(), knobs, device.limits.shared_bytes, device.shared_bytes_per_sm);
  return {.kernel = &kernel,
          .shape = shape,
          .packed = packed,
          .threads = threads,
          .ring = ring,
          .split_k = knobs.split_k,
          .resident_blocks = resident_blocks_of(kernel, threads, ring.shared_bytes, device),
          .l2_promotion_bytes = device.l2_promotion_bytes(),
          .stage_cycles = sm90_stage_cycles};
}

}  // namespace gs
