#include "tools/workloads/dtypes.h"

#include <array>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {

std::string format_of_dtype(std::string_view dtype) {
  // Each format, and then its other names.
  constexpr auto kSpellings =
      std::to_array<std::string_view>({"bf16 bfloat16", "fp16 f16 float16 half", "fp32 f32 float32 float",
                                       "fp8 e4m3 fp8_e4m3 fp8e4m3 float8_e4m3 float8_e4m3fn float8_e4m3fnuz", "fp8_row",
                                       "fp8_block", "nvfp4", "mxfp4", "int4"});
  const std::string name = ascii_lower(dtype.substr(dtype.rfind('.') + 1));
  for (const std::string_view spellings : kSpellings) {
    if (lists_word(spellings, name)) return std::string(split_at(spellings, ' ').front());
  }
  bad_input(
      "the type \"{:.40}\" is none that gemmsmith computes: bf16, fp16, fp8, fp8_row, fp8_block, nvfp4, mxfp4 or int4",
      name);
}

void set_model_format(Fields& fields, const std::string& model_format) {
  const std::string weights = fields.text("weights");
  if (weights == "fp32") bad_input("FP32 (float) inputs are not a format that gemmsmith computes");
  if (model_format != "fp16" || weights == "fp16" || weights == "bf16") return;
  const bool quantises_x = weights.starts_with("fp8") || fields.has("activations");
  fields.set(quantises_x && fields.text("op") == "gemm" ? "output" : "activations", "fp16");
}

}  // namespace gs
