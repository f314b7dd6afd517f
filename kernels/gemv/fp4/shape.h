// What the knob "loadBytes" decides.
#pragma once

#include "kernels/args/fp4_gemv.h"

namespace gs {

constexpr int kFp4Blocks = GS_LOAD_BYTES / 8;  // of 16 values, in a load
constexpr int kFp4Rows = fp4_gemv_rows(GS_LOAD_BYTES);

}  // namespace gs
