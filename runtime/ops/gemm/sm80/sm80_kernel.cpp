#include "runtime/ops/gemm/sm80/sm80_kernel.h"

#include <algorithm>

#include "kernels/args/sm80_shape.h"
#include "runtime/registry/architecture.h"
#include "runtime/registry/families/sm80.h"

namespace gs {
namespace {

// The slowest of the tensor cores, shared memory and the integer pipes, and a little of the other two.
template <bool kHasFp8Mma>
double sm80_stage_cycles(const TileShape& shape, double warpgroups, const KernelCosts& costs) {
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kDecodeCycles = 7;   // of one fragment of weights, 16 x 16
  constexpr double kWidenCycles = 5.5;  // of a warp's word of FP8
  constexpr double kBarrierCycles = 250;

  const double steps = 4.0 * shape.chunks();
  const double weight_fragments = steps * shape.tile_m / 16;
  const double token_fragments = steps * 4 * shape.row_groups() * shape.tile_n / 8;
  const bool widens = is_fp8(shape.activations) && !kHasFp8Mma;

  const double tensor = weight_fragments * shape.tile_n / 8 * costs.mma_sync_cycles * (widens ? 2 : 1);
  const double weight_bytes = weight_fragments * (shape.decodes() ? 144 : 512);
  const double shared = (2 * weight_bytes + 256 * token_fragments + shape.token_stage_bytes()) / kSharedBytesPerCycle;
  double integer = shape.weights_pass_registers() ? weight_fragments * kDecodeCycles * shape.chunk_k() / kPackedK : 0;
  if (widens) integer += (4 * weight_fragments + 2 * token_fragments) * kWidenCycles;
  const double slowest = std::max({tensor, shared, integer});
  return slowest + 0.25 * (tensor + shared + integer - slowest) + kBarrierCycles * shape.consumer_groups() / warpgroups;
}

}  // namespace

TileKernel sm80_kernel(const Kernel& kernel, const TileShape& shape, const Fields& launch_knobs, const GemmSpec& spec,
                       const DeviceDescription& device) {
  const RingKnobs knobs = RingKnobs::from(launch_knobs);
  const PackedLayout packed = packed_layout_of(spec);
  const int threads = Sm80Shape{shape}.threads();
  const Ring ring =
      fit_sm80_ring(shape, packed.format.block_bytes(), knobs, device.limits.shared_bytes, device.shared_bytes_per_sm);
  const bool has_fp8_mma = find_architecture(kernel.arch)->compute_capability >= 89;
  return {.kernel = &kernel,
          .shape = shape,
          .packed = packed,
          .threads = threads,
          .ring = ring,
          .split_k = knobs.split_k,
          .resident_blocks = resident_blocks_of(kernel, threads, ring.shared_bytes, device),
          .stage_cycles = has_fp8_mma ? sm80_stage_cycles<true> : sm80_stage_cycles<false>,
          .has_clusters = false,
          .skips_missing_tokens = false};
}

}  // namespace gs
