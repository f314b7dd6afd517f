#include "runtime/registry/families/sm80.h"

#include <algorithm>

#include "kernels/args/sm80_shape.h"

namespace gs {
namespace {

constexpr int kMostSplitK = 16;

// Those of the Hopper kernel that mean something here, with the ranges that this one has.
std::vector<Knob> sm80_knobs(const Knob& scheduler) {
  std::vector<Knob> knobs = tensor_core_knobs();
  std::erase_if(knobs, [](const Knob& knob) {
    return knob.key == "transposeMmaOutput" || knob.key == "useTmaStore" || knob.key == "storeAtOnce";
  });
  const auto knob = [&](std::string_view key) -> Knob& { return *std::ranges::find(knobs, key, &Knob::key); };
  knob("tileM").choices = {64, 128, 256};
  knob("tileM").meaning = "weight rows";
  knob("tileN").choices = {8, 16, 32, 64, 128};
  knob("tileN").meaning = "tokens";
  knob("numWarpgroupsK").choices = {1, 2, 4};
  knob("numStages").max = Sm80Shape::kMostStages;
  knob("blocksPerSm").meaning = "a block gets this share of an SM's shared memory";
  knob("numSlicesForSplitK").max = kMostSplitK;
  knob("numSlicesForSplitK").meaning = "blocks that split K, and meet in the workspace";
  knobs.push_back({.key = "throughput",
                   .label = "large",
                   .default_value = false,
                   .meaning = "for large tiles: Stream-K, and an epilogue that skips missing tokens"});
  knobs.push_back(scheduler);
  return knobs;
}

Ring configured_sm80_ring(const Fields& knobs, const Architecture& architecture) {
  const TileShape shape = sm80_shape_from(knobs);
  return fit_sm80_ring(shape, smallest_block_bytes(shape), RingKnobs::from(knobs), architecture.shared_bytes_per_block,
                       architecture.shared_bytes_per_sm);
}

std::optional<KnobFault> sm80_schedule_fault(const TileShape& shape, const Fields& knobs) {
  const std::string& scheduler = knobs.text("tileScheduler");
  if (scheduler != "static" && (knobs.integer("numSlicesForSplitK") > 1 || shape.k_slices > 1)) {
    return tile_fault("tileScheduler", "must be static with numSlicesForSplitK or numWarpgroupsK above 1");
  }
  if (scheduler == "streamK" && !shape.throughput) return tile_fault("tileScheduler", "streamK needs throughput");
  if (shape.throughput && (shape.k_slices > 1 || shape.tile_n < 16)) {
    return tile_fault("throughput", "needs numWarpgroupsK 1 and a tileN of at least 16");
  }
  return std::nullopt;
}

std::optional<KnobFault> sm80_fault(const Fields& knobs, const Architecture& architecture) {
  constexpr int kMostAccumulators = 128;
  const TileShape shape = sm80_shape_from(knobs);
  if (auto fault = sm80_schedule_fault(shape, knobs)) return fault;
  if (auto fault = tile_shape_fault(shape, knobs)) return fault;
  if (shape.weight_line_bytes() < kChunkBytes) return tile_fault("tileK", "must be at least 128 for 8-bit weights");
  if (shape.consumer_groups() > 4) {
    return tile_fault("numWarpgroupsK", "the tile would take {} warpgroups; the most is 4", shape.consumer_groups());
  }
  if (const int accumulators = shape.m_blocks * shape.tile_n / 2; accumulators > kMostAccumulators) {
    return tile_fault("tileN", "a thread would have {} accumulators; the most is {}", accumulators, kMostAccumulators);
  }
  return ring_fault(configured_sm80_ring(knobs, architecture), RingKnobs::from(knobs), architecture);
}

// Only this tile adds a token's experts up. CUDA 13.0 assembles its PTX wrongly: the epilogue reads top_k from a
// uniform register that has been reused since.
std::optional<KnobFault> grouped_sm80_fault(const Fields& knobs, const Architecture& architecture) {
  if (knobs.flag("lossless") && knobs.integer("tileN") == 8) {
    return tile_fault("tileN", "must be at least 16 for lossless weights");
  }
  return sm80_fault(knobs, architecture);
}

KernelFamily sm80_family(std::string_view name, std::string_view source, const Knob& scheduler) {
  return {.name = name,
          .source = source,
          .architectures = {"sm_80", "sm_86", "sm_89", "sm_100", "sm_120"},
          .knobs = sm80_knobs(scheduler),
          .argument_version = 2,
          .supports_pdl = true,
          .validate = sm80_fault,
          .footprint = [](const Fields& knobs, const Architecture& architecture) {
            return Footprint{Sm80Shape{sm80_shape_from(knobs)}.threads(),
                             configured_sm80_ring(knobs, architecture).shared_bytes};
          }};
}

}  // namespace

TileShape sm80_shape_from(const Fields& knobs) {
  Fields all = knobs;
  all.set("transposeMmaOutput", true);
  all.set("useTmaStore", knobs.flag("throughput"));
  return tile_shape_from(all);
}

Ring fit_sm80_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs,
                   int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm) {
  const auto layout = [&](int stages) { return Sm80Shape{shape}.shared_layout(packed_block_bytes, stages); };
  const int64_t budget = shared_budget(knobs.blocks_per_sm, shared_bytes_per_block, shared_bytes_per_sm);
  int stages = std::max(knobs.stages, 2);
  while (knobs.stages == 0 && stages < Sm80Shape::kMostStages && layout(stages + 1).bytes <= budget) ++stages;
  return {stages, layout(stages), layout(stages).bytes};
}

KernelFamily gemm_mma_family() { return sm80_family("gemm_mma", "gemm/mma_sync.cu", dense_scheduler_knob()); }

KernelFamily grouped_mma_family() {
  KernelFamily family = sm80_family("grouped_mma", "moe/grouped_mma_sync.cu", grouped_scheduler_knob());
  family.validate = grouped_sm80_fault;
  return family;
}

}  // namespace gs
