#include "kernels/args/gemv.h"

#include "kernels/args/fp4_gemv.h"
#include "runtime/registry/kernel_family.h"

namespace gs {
namespace {

std::vector<Value> gemv_texts(std::initializer_list<const char*> texts) {
  std::vector<Value> values;
  for (const char* text : texts) values.emplace_back(std::string(text));
  return values;
}

std::vector<Value> powers_of_two_between(int64_t least, int64_t most) {
  std::vector<Value> values;
  for (int64_t value = least; value <= most; value *= 2) values.emplace_back(value);
  return values;
}

std::optional<KnobFault> validate_gemv(const Fields& knobs, const Architecture& /*architecture*/) {
  const std::string& weights = knobs.text("weights");
  if (knobs.text("layout") == "packed" && !weights.ends_with('4')) {
    return KnobFault{"layout", "is \"packed\", but only 4-bit weights are packed, and these are " + weights};
  }
  return std::nullopt;
}

std::optional<KnobFault> validate_fp4_gemv(const Fields& knobs, const Architecture& /*architecture*/) {
  const int least = fp4_gemv_rows(static_cast<int>(knobs.integer("loadBytes")));
  if (knobs.integer("threadsPerRow") >= least) return std::nullopt;
  return KnobFault{"threadsPerRow", "must be at least " + std::to_string(least) + " with this loadBytes"};
}

Footprint gemv_footprint(const Fields& /*knobs*/, const Architecture& /*architecture*/) {
  return {.threads = kGemvThreads};
}

}  // namespace

KernelFamily gemv_family() {
  return {
      .name = "gemv",
      .source = "gemv/gemv.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "weights",
                 .label = "",
                 .choices = gemv_texts({"bf16", "fp16", "fp8", "nvfp4", "mxfp4", "int4"}),
                 .meaning = "the weights' format; fp8 serves all its scalings"},
                {.key = "layout",
                 .label = "",
                 .default_value = std::string("plain"),
                 .choices = gemv_texts({"plain", "packed"}),
                 .always_named = true,
                 .meaning = "the weights' layout"},
                {.key = "tileM",
                 .label = "m",
                 .choices = powers_of_two_between(1, 8),
                 .meaning = "tokens per pass over a block's weights"},
                {.key = "tileN",
                 .label = "n",
                 .stage = KnobStage::kLaunch,
                 .choices = powers_of_two_between(kGemvTeamRows, kGemvTeamRows * kGemvThreads / kGemvMinTeamThreads),
                 .meaning = "weight rows per block; the fewer, the more threads share each row's K"},
                {.key = "gridOrder",
                 .label = "",
                 .stage = KnobStage::kLaunch,
                 .default_value = std::string("n_on_x"),
                 .choices = gemv_texts({"n_on_x", "n_on_y"}),
                 .always_named = true,
                 .meaning = "the grid dimension of the N tiles; the batch takes the other"}},
      .argument_version = 2,
      .supports_pdl = true,
      .validate = validate_gemv,
      .footprint = gemv_footprint,
  };
}

KernelFamily fp4_gemv_family() {
  return {
      .name = "fp4_gemv",
      .source = "gemv/fp4_gemv.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "loadBytes",
                 .label = "b",
                 .choices = powers_of_two_between(8, 16),
                 .meaning = "bytes of a row per load: 8 takes every K, and 16 needs a multiple of 32"},
                {.key = "threadsPerRow",
                 .label = "t",
                 .stage = KnobStage::kLaunch,
                 .choices = powers_of_two_between(kGemvMinTeamThreads, kGemvThreads),
                 .meaning = "threads that share each row's K"}},
      .argument_version = 2,
      .supports_pdl = true,
      .validate = validate_fp4_gemv,
      .footprint = gemv_footprint,
  };
}

}  // namespace gs
