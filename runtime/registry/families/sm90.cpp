#include "runtime/registry/families/sm90.h"

#include "kernels/args/sm90_shape.h"

namespace gs {
namespace {

constexpr int kLeastSpareRegisters = 40;  // beside the accumulators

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

Ring configured_ring(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return fit_sm90_ring(shape, smallest_block_bytes(shape), RingKnobs::from(knobs), architecture.shared_bytes_per_block,
                       architecture.shared_bytes_per_sm);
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
  return ring_fault(configured_ring(shape, knobs, architecture), RingKnobs::from(knobs), architecture);
}

Footprint sm90_footprint(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return {Sm90Shape{shape}.threads(), configured_ring(shape, knobs, architecture).shared_bytes};
}

}  // namespace gs
