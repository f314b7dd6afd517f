// The C++ face of norm.h, which says what each field means.
#pragma once

#include <cstdint>

#include "gemmsmith/norm.h"
#include "gemmsmith/runner.hpp"

namespace gemmsmith {

struct NormArgs {
  int64_t m = 0;
  const void* x = nullptr;
  const void* residual = nullptr;
  const void* weight = nullptr;
  void* out = nullptr;
  void* residual_out = nullptr;
  void* scales = nullptr;
  const float* tensor_scale = nullptr;
  int64_t x_stride = 0;
  int64_t residual_stride = 0;
  int64_t out_stride = 0;
  int64_t residual_out_stride = 0;
  int64_t scale_stride = 0;

  gemmsmith_norm_args to_c() const {
    return {sizeof(gemmsmith_norm_args),
            m,
            x,
            residual,
            weight,
            out,
            residual_out,
            scales,
            tensor_scale,
            x_stride,
            residual_stride,
            out_stride,
            residual_out_stride,
            scale_stride};
  }
};

class NormOp : public Op {
 public:
  using Op::Op;

  void run(const NormArgs& args, Workspace workspace = {}, Stream stream = nullptr) const {
    const gemmsmith_norm_args given = args.to_c();
    detail::check(gemmsmith_norm_run(get(), &given, workspace.data, workspace.bytes, stream));
  }
};

struct Norm {
  using Op = NormOp;

  int64_t k = 0;
  Format input = Format::bf16;
  Format output = Format::automatic;
  ScaleLayout scale_layout = ScaleLayout::linear;
  bool residual = false;
  bool unit_offset = false;
  float epsilon = 0;
  int64_t max_m = 0;

  gemmsmith_norm_problem to_c() const {
    return {sizeof(gemmsmith_norm_problem),
            k,
            max_m,
            static_cast<gemmsmith_format>(input),
            static_cast<gemmsmith_format>(output),
            static_cast<gemmsmith_scale_layout>(scale_layout),
            residual ? 1 : 0,
            unit_offset ? 1 : 0,
            epsilon};
  }

  gemmsmith_status prepare(gemmsmith_runner* runner, gemmsmith_op** op) const {
    const gemmsmith_norm_problem given = to_c();
    return gemmsmith_norm_prepare(runner, &given, op);
  }

  gemmsmith_status supported(const gemmsmith_runner* runner) const {
    const gemmsmith_norm_problem given = to_c();
    return gemmsmith_norm_supported(runner, &given);
  }
};

}  // namespace gemmsmith
