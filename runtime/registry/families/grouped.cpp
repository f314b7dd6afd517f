// The grouped product's kernels, and the small ones that make an MoE layer of two such products.
#include "runtime/registry/families/grouped.h"

#include "kernels/args/generic_tile_shape.h"
#include "kernels/args/grouped_tiles.h"
#include "kernels/args/route_hidden.h"
#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/families/sm90.h"

namespace gs {
namespace {

std::vector<Knob> grouped_knobs() {
  std::vector<Knob> knobs = tensor_core_knobs();
  // clang-format off
  knobs.insert(knobs.end(), {
      {.key = "numLoaderWarps", .label = "ld", .default_value = 1, .min = 1, .max = 3,
       .meaning = "warps that gather the rows of x"},
      {.key = "quantizeTokens", .label = "quant", .default_value = false,
       .meaning = "for a layer's unsorted tokens: the loader turns BF16 into FP8, which saves a launch"},
      grouped_scheduler_knob(),
      {.key = "multicastTokens", .label = "mc", .stage = KnobStage::kLaunch, .default_value = false,
       .meaning = "two blocks load their rows of x together, where those need no gathering"},
  });
  // clang-format on
  return knobs;
}

std::optional<KnobFault> quantizing_fault(const TileShape& shape, const Fields& knobs) {
  if (!shape.promotes()) return KnobFault{"quantizeTokens", "is for fp8 and fp8_block weights with such activations"};
  if (shape.tokens() != kSlotTileRows || shape.loader_warps != 1 ||
      grouped_scheduler_from(knobs) != GroupedSchedule::kStatic) {
    return tile_fault("quantizeTokens", "needs a tile of {} tokens, one loader warp and the static tileScheduler",
                      kSlotTileRows);
  }
  if (kQuantizingPassValues % shape.tile_k != 0) {
    return tile_fault("tileK", "must divide {} with quantizeTokens", kQuantizingPassValues);
  }
  return std::nullopt;
}

std::optional<KnobFault> grouped_fault(const Fields& knobs, const Architecture& architecture) {
  const TileShape shape = grouped_shape_from(knobs);
  if (grouped_scheduler_from(knobs) != GroupedSchedule::kStatic &&
      (knobs.integer("numSlicesForSplitK") > 1 || shape.k_slices > 1)) {
    return KnobFault{"tileScheduler", "must be static with numSlicesForSplitK or numWarpgroupsK above 1"};
  }
  if (knobs.flag("multicastTokens") &&
      (grouped_scheduler_from(knobs) != GroupedSchedule::kPersistent || !shape.throughput)) {
    return KnobFault{"multicastTokens", "needs useTmaStore and the persistent tileScheduler"};
  }
  if (shape.quantizes_tokens) {
    if (auto fault = quantizing_fault(shape, knobs)) return fault;
  }
  return sm90_fault(shape, knobs, architecture);
}

template <int kThreads>
KernelFamily portable_step_family(std::string_view name, std::string_view source, int argument_version = 1) {
  return {.name = name,
          .source = source,
          .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
          .argument_version = argument_version,
          .supports_pdl = true,
          .is_support = true,
          .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kThreads}; }};
}

}  // namespace

TileShape grouped_shape_from(const Fields& knobs) {
  return tile_shape_from(knobs, static_cast<int>(knobs.integer("numLoaderWarps")));
}

GroupedSchedule grouped_scheduler_from(const Fields& knobs) {
  const std::string& name = knobs.text("tileScheduler");
  if (name == "static") return GroupedSchedule::kStatic;
  return name == "persistent" ? GroupedSchedule::kPersistent : GroupedSchedule::kWorkStealing;
}

KernelFamily grouped_family() {
  return {.name = "grouped",
          .source = "moe/grouped.cu",
          .architectures = {"sm_90a"},
          .knobs = grouped_knobs(),
          .argument_version = 3,
          .supports_pdl = true,
          .validate = grouped_fault,
          .footprint = [](const Fields& knobs, const Architecture& architecture) {
            return sm90_footprint(grouped_shape_from(knobs), knobs, architecture);
          }};
}

KernelFamily generic_grouped_family() {
  return portable_step_family<kGenericThreads>("generic_grouped", "moe/generic_grouped.cu", 2);
}
KernelFamily tile_map_family() { return portable_step_family<kSortThreads>("tile_map", "moe/tile_map.cu"); }
KernelFamily moe_route_family() { return portable_step_family<kRouteThreads>("moe_route", "moe/route.cu", 2); }
KernelFamily moe_sort_family() { return portable_step_family<kSortThreads>("moe_sort", "moe/sort.cu"); }
KernelFamily moe_finalize_family() {
  return portable_step_family<kFinalizeThreads>("moe_finalize", "moe/finalize.cu", 2);
}

KernelFamily moe_copy_family() {
  KernelFamily family = portable_step_family<kCopyRowsThreads>("moe_copy", "moe/copy_rows.cu");
  family.architectures = {"sm_90"};
  return family;
}

KernelFamily moe_route_hidden_family() {
  KernelFamily family = portable_step_family<RouteHiddenShape::kThreads>("moe_route_hidden", "moe/route_hidden.cu");
  family.architectures = {"sm_90a"};
  return family;
}

KernelFamily verify_moe_family() {
  KernelFamily family = portable_step_family<kJobThreads>("verify_moe", "verify/experts.cu", 2);
  family.supports_pdl = false;
  return family;
}

}  // namespace gs
