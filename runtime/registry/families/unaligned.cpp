// The kernels for shapes and pointers that the tile kernels cannot load.
#include "kernels/args/unaligned.h"

#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {
namespace {

std::optional<KnobFault> validate_unaligned(const Fields& knobs, const Architecture& /*architecture*/) {
  const std::string& weights = knobs.text("weights");
  const std::string& activations = knobs.text("activations");
  if (weights.ends_with('4') ? activations == "fp8" : activations != weights) {
    return KnobFault{"activations", "is \"" + activations + "\", which " + weights + " weights do not take"};
  }
  return std::nullopt;
}

Footprint unaligned_footprint(const Fields& knobs, const Architecture& /*architecture*/) {
  const auto tokens = static_cast<int>(knobs.integer("tileM"));
  return {.threads = 32 * kUnalignedMostWarps,
          .shared_bytes = unaligned_shared_bytes(tokens, static_cast<int>(knobs.integer("numWarps")))};
}

KernelFamily step_family(std::string_view name, std::string_view source) {
  return {
      .name = name,
      .source = source,
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .supports_pdl = true,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace

KernelFamily unaligned_family() {
  return {
      .name = "unaligned",
      .source = "gemm/unaligned.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "weights",
                 .label = "",
                 .choices = {"bf16", "fp16", "fp8", "nvfp4", "mxfp4", "int4"},
                 .meaning = "the weights' format; fp8 serves all its scalings, and 4 bits both layouts"},
                {.key = "activations",
                 .label = "",
                 .choices = {"bf16", "fp16", "fp8"},
                 .meaning = "the weights' format, or for 4-bit weights bf16 or fp16"},
                {.key = "tileM", .label = "m", .choices = {8, 16}, .meaning = "tokens per pass over the weights"},
                {.key = "tileN",
                 .label = "n",
                 .stage = KnobStage::kLaunch,
                 .choices = {16, 32},
                 .meaning = "weight rows per block"},
                {.key = "numWarps",
                 .label = "w",
                 .stage = KnobStage::kLaunch,
                 .min = 1,
                 .max = kUnalignedMostWarps,
                 .meaning = "warps that share a block's K"}},
      .supports_pdl = true,
      .validate = validate_unaligned,
      .footprint = unaligned_footprint,
  };
}

KernelFamily realign_family() { return step_family("realign", "staging/realign.cu"); }
KernelFamily reorder_family() { return step_family("reorder", "staging/reorder.cu"); }
KernelFamily repack_family() { return step_family("repack", "staging/repack.cu"); }
KernelFamily epilogue_family() { return step_family("epilogue", "epilogue/epilogue.cu"); }

}  // namespace gs
