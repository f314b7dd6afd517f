// Which source of scaled parts a format of weights has.
#pragma once

#include "kernels/gemm/tile/e4m3_parts.h"
#include "kernels/gemm/tile/widened_parts.h"

namespace gs {

template <Format kWeights>
struct PartSource : WidenedParts {
  using WidenedParts::WidenedParts;
};
template <>
struct PartSource<Format::kInt4> : Int4Parts {
  using Int4Parts::Int4Parts;
};
template <>
struct PartSource<Format::kMxfp4> : Mxfp4Parts {
  using Mxfp4Parts::Mxfp4Parts;
};

}  // namespace gs
