// Call::operands of the two problems. Each function validates one call whose M has passed check_m and is at least 1,
// and allocates only to throw bad input.
#pragma once

#include "gemmsmith/moe.h"
#include "runtime/ops/moe/spec/specs.h"

namespace gs {

struct GroupedOperands {
  GroupedProduct product;
  const int32_t* counts;
  const int32_t* host_counts;
  uint32_t* flags;
};

// `product` is what `args` points to, as this release knows it.
GroupedOperands grouped_operands(const GroupedSpec& spec, const gemmsmith_grouped_args& args,
                                 const gemmsmith_gemm_args& product);

// What lies in the workspace is still missing: the products' x and out, the logits of a router's product, and its ids
// unless the caller wants them.
struct MoeOperands {
  const void* x;
  int64_t x_stride;
  void* out;
  int64_t out_stride;
  const void* router_weights;
  const void* logit_bias;
  RouteArgs route;
  ExpertIds slots;
  const float* weights;
  GroupedProduct first;
  GroupedProduct second;
  uint32_t* flags;
};

// One product's arguments, or their names.
template <class Pointer, class Floats>
struct ExpertArguments {
  Pointer weights;
  Pointer scales;
  Floats alpha;
  Pointer bias;
};
using ExpertNames = ExpertArguments<const char*, const char*>;

constexpr ExpertNames kFirstProductNames = {"w1", "w1_scales", "w1_alpha", "w1_bias"};
constexpr ExpertNames kSecondProductNames = {"w2", "w2_scales", "w2_alpha", "w2_bias"};

MoeOperands moe_operands(const MoeSpec& spec, const gemmsmith_moe_args& args);

}  // namespace gs
