// The C++ face of grouped.h, which says what each field means.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gemmsmith/gemm.hpp"
#include "gemmsmith/grouped.h"

namespace gemmsmith {

enum class ExpertMatrix { w1, w2 };

struct ExpertRange {
  int64_t first = 0;
  int64_t count = 0;  // 0: all the rest
};

// What a grouped product and an MoE layer share.
class ExpertsOp : public Op {
 public:
  using Op::Op;

  size_t packed_bytes(ExpertMatrix matrix = ExpertMatrix::w1) const {
    size_t bytes = 0;
    detail::check(gemmsmith_experts_packed_bytes(get(), static_cast<gemmsmith_expert_matrix>(matrix), &bytes));
    return bytes;
  }

  void pack(ExpertMatrix matrix, const PackArgs& args, void* packed, ExpertRange experts = {},
            Stream stream = nullptr) const {
    const gemmsmith_pack_args given = args.to_c();
    detail::check(gemmsmith_experts_pack(get(), static_cast<gemmsmith_expert_matrix>(matrix), experts.first,
                                         experts.count, &given, packed, stream));
  }

  void unpack(ExpertMatrix matrix, const void* packed, const UnpackArgs& args, ExpertRange experts = {},
              Stream stream = nullptr) const {
    const gemmsmith_unpack_args given = args.to_c();
    detail::check(gemmsmith_experts_unpack(get(), static_cast<gemmsmith_expert_matrix>(matrix), experts.first,
                                           experts.count, packed, &given, stream));
  }
};

struct GroupedArgs {
  GemmArgs product = {};
  const int32_t* counts = nullptr;
  const int32_t* host_counts = nullptr;
  const int32_t* x_rows = nullptr;
  int64_t x_row_count = 0;
  const int32_t* bias_rows = nullptr;
  int64_t bias_row_count = 0;
  const float* gate_scales = nullptr;
  uint32_t* status = nullptr;
};

class GroupedOp : public ExpertsOp {
 public:
  using ExpertsOp::ExpertsOp;

  void run(const GroupedArgs& args, Workspace workspace, Stream stream = nullptr) const {
    const gemmsmith_gemm_args product = args.product.to_c();
    const gemmsmith_grouped_args given = {sizeof given,     &product,         args.counts,    args.host_counts,
                                          args.x_rows,      args.x_row_count, args.bias_rows, args.bias_row_count,
                                          args.gate_scales, args.status};
    detail::check(gemmsmith_grouped_run(get(), &given, workspace.data, workspace.bytes, stream));
  }
};

struct Grouped {
  using Op = GroupedOp;

  Gemm product = {};
  int64_t valid_n = 0;
  bool gather = false;

  gemmsmith_status prepare(gemmsmith_runner* runner, gemmsmith_op** op) const {
    const gemmsmith_gemm_problem dense = product.to_c();
    const gemmsmith_grouped_problem given = {sizeof given, &dense, valid_n, gather ? 1 : 0, 0};
    return gemmsmith_grouped_prepare(runner, &given, op);
  }

  gemmsmith_status supported(const gemmsmith_runner* runner) const {
    const gemmsmith_gemm_problem dense = product.to_c();
    const gemmsmith_grouped_problem given = {sizeof given, &dense, valid_n, gather ? 1 : 0, 0};
    return gemmsmith_grouped_supported(runner, &given);
  }
};

}  // namespace gemmsmith
