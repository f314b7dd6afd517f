// The dense tensor-core GEMM, and the kernel that readies Stream-K's counters for it.
#include "kernels/args/sm90_shape.h"
#include "runtime/registry/families/sm90.h"

namespace gs {
namespace {

std::optional<KnobFault> dense_schedule_fault(const TileShape& shape, const Fields& knobs) {
  const std::string& scheduler = knobs.text("tileScheduler");
  const bool splits_k = knobs.integer("numSlicesForSplitK") > 1;
  if (scheduler != "static" && (splits_k || shape.k_slices > 1)) {
    return KnobFault{"tileScheduler", "must be static with numSlicesForSplitK or numWarpgroupsK above 1"};
  }
  if (scheduler == "streamK" && !shape.throughput) return KnobFault{"tileScheduler", "streamK needs useTmaStore"};
  const bool shares_a = knobs.integer("clusterDimY") > 1;
  if (!shares_a && knobs.integer("clusterDimX") == 1) return std::nullopt;
  const char* key = shares_a ? "clusterDimY" : "clusterDimX";
  if (shares_a && knobs.integer("clusterDimX") > 1) return KnobFault{key, "only one operand can be multicast"};
  if (!shape.throughput) return KnobFault{key, "multicast needs useTmaStore"};
  if (splits_k) return KnobFault{key, "a cluster either multicasts or splits K"};
  if (shares_a && shape.decodes()) return KnobFault{key, "packed weights are not multicast; use clusterDimX"};
  return std::nullopt;
}

std::optional<KnobFault> elastic_fault(const TileShape& shape) {
  if (shape.most_unused == 0) return std::nullopt;
  // The planner must be free to take any width at any M.
  if (shape.most_unused < 0 || shape.tile_n - shape.most_unused < kLeastWideTokens) {
    return tile_fault("minTileN", "must be from {} to tileN, which is {}", kLeastWideTokens, shape.tile_n);
  }
  if (!shape.throughput || !shape.weights_on_a)
    return tile_fault("minTileN", "needs useTmaStore and transposeMmaOutput");
  if (shape.has_block_scales() || Sm90Shape{shape}.parts_of_n() > 1) {
    return tile_fault("minTileN", "is not for block scales, nor for a tile so wide that it is summed in halves");
  }
  return std::nullopt;
}

std::vector<Knob> dense_gemm_knobs() {
  constexpr KnobStage kLaunch = KnobStage::kLaunch;
  std::vector<Knob> knobs = tensor_core_knobs();
  // clang-format off
  knobs.insert(knobs.end(), {
      {.key = "minTileN", .label = "min", .default_value = 0, .min = 0, .max = 256, .step = 16,
       .meaning = "makes the tile elastic: each launch takes the width from this to tileN that fills its waves best"},
      dense_scheduler_knob(),
      {.key = "clusterDimX", .label = "cx", .stage = kLaunch, .default_value = 1, .min = 1, .max = 2,
       .meaning = "blocks along tileM's side that load the other operand together"},
      {.key = "clusterDimY", .label = "cy", .stage = kLaunch, .default_value = 1, .min = 1, .max = 2,
       .meaning = "blocks along tileN's side that load the other operand together"},
      {.key = "rowsFirst", .label = "rows", .stage = kLaunch, .default_value = false,
       .meaning = "neighbouring tiles share their tokens, not their weights, which the L2 serves faster on some narrow layers"},
      {.key = "triggerAfterWait", .label = "late", .stage = kLaunch, .default_value = false,
       .meaning = "the next kernel may start only once the one before has ended, which spreads its blocks evenly"},
  });
  // clang-format on
  return knobs;
}

}  // namespace

KernelFamily gemm_family() {
  return {.name = "gemm",
          .source = "gemm/tensor_core.cu",
          .architectures = {"sm_90a"},
          .knobs = dense_gemm_knobs(),
          .argument_version = 3,
          .supports_pdl = true,
          .validate =
              [](const Fields& knobs, const Architecture& architecture) {
                const TileShape shape = tile_shape_from(knobs);
                if (auto fault = sm90_fault(shape, knobs, architecture)) return fault;
                if (auto fault = elastic_fault(shape)) return fault;
                return dense_schedule_fault(shape, knobs);
              },
          .footprint =
              [](const Fields& knobs, const Architecture& architecture) {
                return sm90_footprint(tile_shape_from(knobs), knobs, architecture);
              }};
}

KernelFamily clear_counters_family() {
  return {.name = "clear_counters",
          .source = "gemm/clear_counters.cu",
          .architectures = {"sm_90a", "sm_80", "sm_100", "sm_120"},
          .supports_pdl = true,
          .is_support = true,
          .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = 128}; }};
}

}  // namespace gs
