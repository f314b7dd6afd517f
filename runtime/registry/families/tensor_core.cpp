#include "runtime/registry/families/tensor_core.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace gs {
namespace {

constexpr int kReservedSharedBytes = 1024;  // that the driver takes from each block
constexpr int kLeastSpareRegisters = 40;    // beside the sums

constexpr std::array<std::pair<std::string_view, Format>, 7> kTileFormats = {{{"bf16", Format::kBf16},
                                                                              {"fp16", Format::kFp16},
                                                                              {"fp8", Format::kFp8},
                                                                              {"fp8_block", Format::kFp8Block},
                                                                              {"nvfp4", Format::kNvfp4},
                                                                              {"mxfp4", Format::kMxfp4},
                                                                              {"int4", Format::kInt4}}};

Format tile_format_named(std::string_view name) {
  return std::find_if(kTileFormats.begin(), kTileFormats.end(), [&](const auto& row) { return row.first == name; })
      ->second;
}

std::vector<Value> tile_format_choices() {
  std::vector<Value> names;
  names.reserve(kTileFormats.size());
  for (const auto& row : kTileFormats) names.emplace_back(std::string(row.first));
  return names;
}

int small_knob(const Fields& knobs, std::string_view key) { return static_cast<int>(knobs.integer(key)); }

template <class... Args>
KnobFault tile_fault(std::string key, fmt::format_string<Args...> format, Args&&... args) {
  return {std::move(key), fmt::format(format, std::forward<Args>(args)...)};
}

std::optional<KnobFault> format_fault(const TileShape& shape, const Fields& knobs) {
  if (!is_four_bit(shape.weights) && knobs.text("activations") != "auto" &&
      knobs.text("activations") != knobs.text("weights")) {
    return tile_fault("activations", "{} weights take activations of their own format", knobs.text("weights"));
  }
  if (is_four_bit(shape.weights) && !shape.weights_on_a) {
    return tile_fault("transposeMmaOutput",
                      "must be true for 4-bit weights: only the 64-row operand can come from registers");
  }
  return std::nullopt;
}

std::optional<KnobFault> division_fault(const TileShape& shape) {
  if (shape.tile_m % (64 * shape.blocks) != 0) {
    return tile_fault("numMmaPerWarpgroup", "{} instructions of 64 rows do not divide tileM {}", shape.blocks,
                      shape.tile_m);
  }
  if (shape.tile_k % (shape.chunk_k() * shape.k_slices) != 0) {
    return tile_fault("tileK", "{} is no multiple of {}: each of {} warpgroups along K takes rows of 128 bytes",
                      shape.tile_k, shape.chunk_k() * shape.k_slices, shape.k_slices);
  }
  if (!shape.weights_on_a && shape.tile_n % 16 != 0) {
    return tile_fault("tileN", "{} weight rows are no multiple of 16, which gate and up pairs need", shape.tile_n);
  }
  if (shape.throughput && shape.tile_n % 16 != 0) {
    return tile_fault("useTmaStore", "stores 16 columns at a time, which do not divide tileN {}", shape.tile_n);
  }
  if (shape.throughput && shape.k_slices > 1) return tile_fault("useTmaStore", "needs numWarpgroupsK 1");
  return std::nullopt;
}

std::optional<KnobFault> register_fault(const TileShape& shape) {
  if (shape.consumer_groups() > 4) {
    return tile_fault("numWarpgroupsK", "the tile would take {} warpgroups; the most is 4", shape.consumer_groups());
  }
  if (shape.threads() * shape.min_blocks > 2048) {
    return tile_fault("minBlocksPerSm", "{} blocks of {} threads pass an SM's 2048", shape.min_blocks, shape.threads());
  }
  if (shape.sum_registers() + kLeastSpareRegisters > shape.register_budget()) {
    return tile_fault(
        "tileN", "a thread needs {} registers for sums and {} more, but {} block(s) of {} threads leave it {}",
        shape.sum_registers(), kLeastSpareRegisters, shape.min_blocks, shape.threads(), shape.register_budget());
  }
  return std::nullopt;
}

// With the smallest packed blocks: the planner knows a problem's own.
Ring configured_ring(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return fit_ring(shape, PackedFormat::of(shape.weights, shape.activations, 128, false).block_bytes(),
                  RingKnobs::from(knobs), architecture.shared_bytes_per_block, architecture.shared_bytes_per_sm);
}

int64_t block_share(int blocks_per_sm, int64_t shared_bytes_per_block, int64_t shared_bytes_per_sm) {
  return std::min(shared_bytes_per_block, shared_bytes_per_sm / blocks_per_sm / 128 * 128 - kReservedSharedBytes);
}

}  // namespace

std::vector<Knob> tensor_core_knobs() {
  constexpr KnobStage kLaunch = KnobStage::kLaunch;
  // clang-format off
  return {
      {.key = "weights", .label = "", .default_value = "bf16", .choices = tile_format_choices(), .always_named = true,
       .meaning = "the weights' format; fp8 also serves fp8_row"},
      {.key = "activations", .label = "", .default_value = "auto", .choices = {"auto", "bf16", "fp16"},
       .meaning = "for 4-bit weights; auto is bf16 for them, otherwise the weights' format"},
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
  const Format weights = tile_format_named(knobs.text("weights"));
  const Format four_bit_partner = knobs.text("activations") == "fp16" ? Format::kFp16 : Format::kBf16;
  return {.weights = weights,
          .activations = is_four_bit(weights) ? four_bit_partner : weights,
          .tile_m = small_knob(knobs, "tileM"),
          .tile_n = small_knob(knobs, "tileN"),
          .tile_k = small_knob(knobs, "tileK"),
          .weights_on_a = knobs.flag("transposeMmaOutput"),
          .blocks = small_knob(knobs, "numMmaPerWarpgroup"),
          .k_slices = small_knob(knobs, "numWarpgroupsK"),
          .min_blocks = small_knob(knobs, "minBlocksPerSm"),
          .throughput = knobs.flag("useTmaStore"),
          .loader_warps = loader_warps};
}

RingKnobs RingKnobs::from(const Fields& knobs) {
  return {small_knob(knobs, "numStages"), small_knob(knobs, "blocksPerSm"), small_knob(knobs, "numSlicesForSplitK")};
}

Ring fit_ring(const TileShape& shape, int packed_block_bytes, const RingKnobs& knobs, int64_t shared_bytes_per_block,
              int64_t shared_bytes_per_sm) {
  const auto layout = [&](int stages) { return SharedLayout::of(shape, packed_block_bytes, stages, knobs.split_k); };
  if (knobs.stages != 0) return {knobs.stages, layout(knobs.stages), layout(knobs.stages).bytes};
  const int64_t share = block_share(knobs.blocks_per_sm, shared_bytes_per_block, shared_bytes_per_sm);
  int stages = 2;
  while (stages < kMaxStages && layout(stages + 1).bytes <= share) ++stages;
  return {stages, layout(stages), layout(stages).bytes};
}

std::optional<KnobFault> tensor_core_fault(const TileShape& shape, const Fields& knobs,
                                           const Architecture& architecture) {
  if (auto fault = format_fault(shape, knobs)) return fault;
  if (auto fault = division_fault(shape)) return fault;
  if (auto fault = register_fault(shape)) return fault;
  const RingKnobs ring_knobs = RingKnobs::from(knobs);
  if (ring_knobs.stages == 1) return tile_fault("numStages", "a pipeline needs at least 2");
  const Ring ring = configured_ring(shape, knobs, architecture);
  const int64_t share =
      block_share(ring_knobs.blocks_per_sm, architecture.shared_bytes_per_block, architecture.shared_bytes_per_sm);
  if (ring.shared_bytes > share) {
    return tile_fault(ring_knobs.stages == 0 && ring_knobs.blocks_per_sm > 1 ? "blocksPerSm" : "numStages",
                      "{} stages need {} bytes of shared memory, but with {} block(s) per SM a block has {}",
                      ring.stages, ring.shared_bytes, ring_knobs.blocks_per_sm, share);
  }
  return std::nullopt;
}

Footprint tensor_core_footprint(const TileShape& shape, const Fields& knobs, const Architecture& architecture) {
  return {shape.threads(), configured_ring(shape, knobs, architecture).shared_bytes};
}

}  // namespace gs
