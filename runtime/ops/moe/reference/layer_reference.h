#pragma once

#include "runtime/ops/moe/reference/test_routing.h"
#include "runtime/verify/verifier.h"

namespace gs {

struct LayerReference {
  const MoeSpec& spec;
  const FixtureRequest& request;
  const TestRouting& routing;
  verify::Array x;  // for FP8, values that lie on a rounding tie are replaced by 0
  verify::Product first;
  verify::Product second;
  verify::Expected* expected;  // [tokens][hidden]
};

// Works on the device, in memory that it gives back.
void compute_layer_reference(Device& device, const LayerReference& layer);

}  // namespace gs
