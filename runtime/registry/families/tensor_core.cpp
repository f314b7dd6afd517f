#include "runtime/registry/families/tensor_core.h"

#include <algorithm>
#include <string_view>

namespace gs {
namespace {

Format tile_format_named(std::string_view name) {
  return std::ranges::find_if(kFormats, [&](const FormatTraits& row) { return row.name == name; })->format;
}

std::vector<Value> tile_format_choices() {
  std::vector<Value> names;
  for (const FormatTraits& row : kFormats) {
    if (default_product(row.format) != nullptr && kernel_format(row.format) == row.format) {
      names.emplace_back(std::string(row.name));
    }
  }
  return names;
}

// Activations that the weights do not take give their default product, and format_fault refuses them.
const ProductTraits& product_from(const Fields& knobs) {
  const Format weights = tile_format_named(knobs.text("weights"));
  const std::string& activations = knobs.text("activations");
  const ProductTraits* named = activations == "auto" ? nullptr : find_product(weights, tile_format_named(activations));
  return named != nullptr ? *named : *default_product(weights);
}

int small_knob(const Fields& knobs, std::string_view key) { return static_cast<int>(knobs.integer(key)); }

std::optional<KnobFault> format_fault(const TileShape& shape, const Fields& knobs) {
  if (knobs.text("activations") != "auto" && knobs.text("activations") != traits_of(shape.activations).name) {
    return tile_fault("activations", "{} weights take no {} activations", knobs.text("weights"),
                      knobs.text("activations"));
  }
  if (shape.decodes() && shape.weights == Format::kNvfp4 && !is_16_bit(shape.activations)) {
    return tile_fault("activations", "must have 16 bits for nvfp4 weights, which FP8 cannot hold");
  }
  if (knobs.flag("shortGroups") && shape.scaled_k == scaled_k_of(product_from(knobs), false)) {
    return tile_fault("shortGroups", "is for int8_group weights, and for int4 weights with fp8 activations");
  }
  if (shape.has_fp16_scales && (shape.weights != Format::kInt4 || shape.activations != Format::kBf16)) {
    return tile_fault("fp16Scales", "is for int4 weights with bf16 activations");
  }
  if (knobs.flag("lossless") && !is_lossless(shape.weights, Layout::kPacked)) {
    return tile_fault("lossless", "is for bf16 weights, and these are {}", knobs.text("weights"));
  }
  if (shape.weights_pass_registers() && !shape.weights_on_a) {
    return tile_fault("transposeMmaOutput",
                      "must be true for packed or widened weights: only the 64-row operand can come from registers");
  }
  return std::nullopt;
}

std::optional<KnobFault> division_fault(const TileShape& shape) {
  if (shape.tile_m % (64 * shape.m_blocks) != 0) {
    return tile_fault("numMmaPerWarpgroup", "{} instructions of 64 rows do not divide tileM {}", shape.m_blocks,
                      shape.tile_m);
  }
  if (shape.tile_k % (shape.chunk_k() * shape.k_slices) != 0) {
    return tile_fault("tileK", "{} is no multiple of {}: each of {} warpgroups along K takes rows of 128 bytes",
                      shape.tile_k, shape.chunk_k() * shape.k_slices, shape.k_slices);
  }
  if (shape.widens() && shape.tile_k > kPackedK && shape.tile_k % (kChunkBytes * shape.k_slices) != 0) {
    return tile_fault("tileK", "must be 64 or a multiple of {}: each warpgroup along K takes 128 bytes of a weight row",
                      kChunkBytes * shape.k_slices);
  }
  if (!shape.weights_on_a && shape.tile_n % 16 != 0) {
    return tile_fault("tileN", "{} weight rows are no multiple of 16, which gate and up pairs need", shape.tile_n);
  }
  if (shape.throughput && shape.tile_n % 16 != 0) {
    return tile_fault("useTmaStore", "stores 16 columns at a time, which do not divide tileN {}", shape.tile_n);
  }
  if (shape.stores_at_once && !shape.throughput) return tile_fault("storeAtOnce", "needs useTmaStore");
  if (shape.throughput && shape.k_slices > 1) return tile_fault("useTmaStore", "needs numWarpgroupsK 1");
  return std::nullopt;
}

}  // namespace

std::vector<Knob> tensor_core_knobs() {
  constexpr KnobStage kLaunch = KnobStage::kLaunch;
  // clang-format off
  return {
      {.key = "weights", .label = "", .default_value = "bf16", .choices = tile_format_choices(), .always_named = true,
       .meaning = "the weights' format; fp8 also serves fp8_row"},
      {.key = "activations", .label = "", .default_value = "auto", .choices = {"auto", "bf16", "fp16", "fp8", "int8"},
       .meaning = "auto is the weights' format if that is 16-bit or fp8, and otherwise bf16"},
      {.key = "shortGroups", .label = "g32", .default_value = false,
       .meaning = "scales are applied to the sums after each 32 of K, and not after each 128 bytes of a token"},
      {.key = "fp16Scales", .label = "fp16scales", .default_value = false,
       .meaning = "for int4 weights whose scales are fp16 under bf16 activations"},
      {.key = "lossless", .label = "lossless", .default_value = false,
       .meaning = "for bf16 weights in the packed layout"},
      {.key = "tileM", .label = "m", .default_value = 64, .min = 64, .max = 256, .step = 64, .always_named = true,
       .meaning = "rows on the instruction's 64-row side"},
      {.key = "tileN", .label = "n", .choices = {8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256},
       .always_named = true, .meaning = "rows on its other side"},
      {.key = "tileK", .label = "k", .default_value = 128, .min = 64, .max = 1024, .step = 64, .always_named = true,
       .meaning = "K per stage"},
      {.key = "transposeMmaOutput", .label = "trans", .default_value = false,
       .meaning = "tileM counts weight rows and tileN tokens, not the reverse"},
      {.key = "numMmaPerWarpgroup", .label = "rep", .default_value = 1, .min = 1, .max = 4,
       .meaning = "blocks of 64 rows that each warpgroup multiplies"},
      {.key = "numWarpgroupsK", .label = "wgk", .default_value = 1, .min = 1, .max = 4,
       .meaning = "warpgroups that split each stage's K"},
      {.key = "minBlocksPerSm", .label = "fit", .default_value = 1, .min = 1, .max = 8,
       .meaning = "caps the registers so that an SM can hold this many blocks"},
      {.key = "useTmaStore", .label = "tma", .default_value = false,
       .meaning = "for large tiles: TMA stores, multicast and Stream-K"},
      {.key = "storeAtOnce", .label = "once", .default_value = false,
       .meaning = "shared memory holds the whole output tile, in place of a stage: faster where K is short"},
      {.key = "numStages", .label = "s", .stage = kLaunch, .default_value = 0, .min = 0, .max = kMaxStages,
       .meaning = "depth of the load pipeline; 0 takes as many as fit"},
      {.key = "blocksPerSm", .label = "occ", .stage = kLaunch, .default_value = 1, .min = 1, .max = 8,
       .meaning = "a block gets this share of an SM's shared memory; from 2, the next kernel can start beside it"},
      {.key = "numSlicesForSplitK", .label = "split", .stage = kLaunch, .default_value = 1, .min = 1, .max = 8,
       .meaning = "blocks of a cluster that split K"},
  };
  // clang-format on
}

TileShape tile_shape_from(const Fields& knobs, int loader_warps) {
  const ProductTraits& product = product_from(knobs);
  const auto least_n = static_cast<int>(knobs.integer_or("minTileN", 0));
  return {.weights = product.weights,
          .activations = product.activations,
          .main_loop = main_loop_of(product, knobs.flag("lossless") ? Layout::kPacked : Layout::kPlain),
          .tile_m = small_knob(knobs, "tileM"),
          .tile_n = small_knob(knobs, "tileN"),
          .tile_k = small_knob(knobs, "tileK"),
          .weights_on_a = knobs.flag("transposeMmaOutput"),
          .m_blocks = small_knob(knobs, "numMmaPerWarpgroup"),
          .k_slices = small_knob(knobs, "numWarpgroupsK"),
          .min_blocks = small_knob(knobs, "minBlocksPerSm"),
          .throughput = knobs.flag("useTmaStore"),
          .loader_warps = loader_warps,
          .scaled_k = scaled_k_of(product, knobs.flag("shortGroups")),
          .has_fp16_scales = knobs.flag("fp16Scales"),
          .stores_at_once = knobs.flag_or("storeAtOnce", false),
          .quantizes_tokens = knobs.flag_or("quantizeTokens", false),
          .most_unused = least_n == 0 ? 0 : small_knob(knobs, "tileN") - least_n};
}

RingKnobs RingKnobs::from(const Fields& knobs) {
  return {small_knob(knobs, "numStages"), small_knob(knobs, "blocksPerSm"), small_knob(knobs, "numSlicesForSplitK")};
}

Knob dense_scheduler_knob() {
  return {
      .key = "tileScheduler",
      .label = "",
      .stage = KnobStage::kLaunch,
      .default_value = "static",
      .choices = {"static", "persistent", "streamK"},
      .meaning =
          "a block per tile; resident blocks that take tiles in turn; or those, sharing the last wave's tiles along K"};
}

Knob grouped_scheduler_knob() {
  return {
      .key = "tileScheduler",
      .label = "",
      .stage = KnobStage::kLaunch,
      .default_value = "static",
      .choices = {"static", "persistent", "workStealing"},
      .meaning = "a block per tile; resident blocks that take tiles in turn; or those, each taking the next free tile"};
}

int smallest_block_bytes(const TileShape& shape) {
  return PackedFormat::of(shape.weights, shape.activations, 128, false).block_bytes();
}

int64_t shared_budget(int blocks_per_sm, int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm) {
  constexpr int kReservedSharedBytes = 1024;  // that the driver takes from each block
  return std::min(shared_bytes_per_block, shared_bytes_per_sm / blocks_per_sm / 128 * 128 - kReservedSharedBytes);
}

std::optional<KnobFault> ring_fault(const Ring& ring, const RingKnobs& knobs, const Architecture& architecture) {
  if (knobs.stages == 1) return tile_fault("numStages", "a pipeline needs at least 2");
  const int64_t budget =
      shared_budget(knobs.blocks_per_sm, architecture.shared_bytes_per_block, architecture.shared_bytes_per_sm);
  if (ring.shared_bytes <= budget) return std::nullopt;
  return tile_fault(knobs.stages == 0 && knobs.blocks_per_sm > 1 ? "blocksPerSm" : "numStages",
                    "{} stages need {} bytes of shared memory, but with {} block(s) per SM a block has {}", ring.stages,
                    ring.shared_bytes, knobs.blocks_per_sm, budget);
}

std::optional<KnobFault> tile_shape_fault(const TileShape& shape, const Fields& knobs) {
  if (auto fault = format_fault(shape, knobs)) return fault;
  return division_fault(shape);
}

}  // namespace gs
