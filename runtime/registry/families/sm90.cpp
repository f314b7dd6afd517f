#include "runtime/registry/families/sm90.h"

#include <algorithm>

#include "kernels/args/sm90_shape.h"

namespace gs {
namespace {

constexpr int kReservedSharedBytes = 1024;  // that the driver takes from each block
constexpr int kLeastSpareRegisters = 40;    // beside the accumulators

std::optional<KnobFault> register_fault(const Sm90Shape& shape) {
  if (shape.consumer_groups() > 4) {
    return tile_fault("numWarpgroupsK", "the tile would take {} warpgroups; the most is 4", shape.consumer_groups());
  }
  if (shape.threads() * shape.min_blocks > 2048) {
    return tile_fault("minBlocksPerSm", "{} blocks of {} threads pass an SM's 2048", shape.min_blocks, shape.threads());
  }
  if (shape.accumulator_registers() + kLeastSpareRegisters > shape.consumer_registers()) {
    return tile_fault(
        "tileN", "a thread needs {} registers for accumulators and {} more, but {} block(s) of {} threads leave it {}",
        shape.accumulator_registers(), kLeastSpareRegisters, shape.min_blocks, shape.threads(),
        shape.consumer_registers());
  }
  return std::nullopt;
}

// With the smallest packed blocks: the planner knows a problem's own.
Ring configured_ring(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return fit_sm90_ring(shape, PackedFormat::of(shape.weights, shape.activations, 128, false).block_bytes(),
                       RingKnobs::from(knobs), architecture.shared_bytes_per_block, architecture.shared_bytes_per_sm);
}

int64_t shared_budget(int blocks_per_sm, int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm) {
  return std::min(shared_bytes_per_block, shared_bytes_per_sm / blocks_per_sm / 128 * 128 - kReservedSharedBytes);
}

}  // namespace

Ring fit_sm90_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs,
                   int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm) {
  const auto layout = [&](int stages) {
    return Sm90Shape{shape}.shared_layout(packed_block_bytes, stages, knobs.split_k);
  };
  if (knobs.stages != 0) return {knobs.stages, layout(knobs.stages), layout(knobs.stages).bytes};
  const int64_t budget = shared_budget(knobs.blocks_per_sm, shared_bytes_per_block, shared_bytes_per_sm);
  int stages = 2;
  while (stages < kMaxStages && layout(stages + 1).bytes <= budget) ++stages;
  return {stages, layout(stages), layout(stages).bytes};
}

std::optional<KnobFault> sm90_fault(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  if (auto fault = tile_shape_fault(shape, knobs)) return fault;
  if (auto fault = register_fault({shape})) return fault;
  const RingKnobs ring_knobs = RingKnobs::from(knobs);
  if (ring_knobs.stages == 1) return tile_fault("numStages", "a pipeline needs at least 2");
  const Ring ring = configured_ring(shape, knobs, architecture);
  const int64_t budget =
      shared_budget(ring_knobs.blocks_per_sm, architecture.shared_bytes_per_block, architecture.shared_bytes_per_sm);
  if (ring.shared_bytes > budget) {
    return tile_fault(ring_knobs.stages == 0 && ring_knobs.blocks_per_sm > 1 ? "blocksPerSm" : "numStages",
                      "{} stages need {} bytes of shared memory, but with {} block(s) per SM a block has {}",
                      ring.stages, ring.shared_bytes, ring_knobs.blocks_per_sm, budget);
  }
  return std::nullopt;
}

Footprint sm90_footprint(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return {Sm90Shape{shape}.threads(), configured_ring(shape, knobs, architecture).shared_bytes};
}

}  // namespace gs
