// From the types of other tools and of models to our formats.
#pragma once

#include <string>
#include <string_view>

#include "runtime/base/fields.h"

namespace gs {

// From the name that PyTorch or a person gives a type: "torch.bfloat16", "Half", "nvfp4". Throws bad input for any
// other.
std::string format_of_dtype(std::string_view dtype);

// Adds "output" and "activations" where a product of 16-bit `model_format` values needs them said.
void set_model_format(Fields& fields, const std::string& model_format);

}  // namespace gs
