// The two problems, validated and with every default filled in. The public headers say what the fields mean.
#pragma once

#include <cstdint>

#include "kernels/args/moe.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/ops/moe/spec/traffic.h"

namespace gs {

// Sorted rows have 32-bit indices, with room for a tile or a block's share to hang over the end.
constexpr int64_t kMostGroupedRows = int64_t{1} << 30;

struct GroupedSpec {
  GemmSpec dense;  // its batch is the experts
  int64_t valid_n = 0;
  bool gather = false;
  Traffic traffic;           // a call of M has M * top_k rows
  bool quantizes_x = false;  // within a layer: it is given BF16, and makes its activations of that

  int64_t out_channels() const { return is_gated(dense.nonlinearity) ? valid_n / 2 : valid_n; }
};

struct RouterSpec {
  Router method = Router::kGiven;
  Format logit_format = Format::kFp32;
  int64_t groups = 1;
  int64_t top_groups = 1;
  float scale = 1;
  bool has_product = false;
  int64_t shared = 0;
  bool has_shared_gates = false;
};

struct MoeSpec {
  GroupedSpec first;
  GroupedSpec second;
  RouterSpec router;
  bool weight_on_input = false;
  Format rounding = Format::kBf16;

  const Traffic& traffic() const { return first.traffic; }
  int64_t hidden() const { return first.dense.k; }
  int64_t intermediate() const { return second.dense.k; }
  Format activations() const { return second.dense.output; }
  Format weights() const { return first.dense.weights; }
  int expert_value_bytes() const { return bits_of(expert_row_format(activations())) / 8; }
  bool quantizes() const { return !is_unscaled(first.dense.activations); }
  bool reorders() const { return first.dense.act_order; }
  int64_t routed_experts() const { return traffic().total - router.shared; }
  int64_t routed_choices() const { return traffic().top_k - router.shared; }
  int64_t logit_count() const { return router.has_shared_gates ? traffic().total : routed_experts(); }
  bool routes() const { return router.method != Router::kGiven; }
};

}  // namespace gs
