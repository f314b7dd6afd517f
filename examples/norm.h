// The residual add and RMSNorm before a product. It writes whatever that product reads, so no launch only quantises.
#pragma once

#include "linear.h"

class ResidualNorm {
 public:
  // Without a weight it only normalises.
  ResidualNorm(const gm::Runner& runner, Platform& platform, const Tensor* weight, gm::Norm problem,
               const Linear& reader)
      : adds_(problem.residual),
        op_(runner.prepare(writing(problem, reader.activations()))),
        weight_(upload(platform, weight, problem)),
        out_(platform.allocate(problem.max_m * problem.k * 2)),
        scales_(reader.activations() == problem.input ? nullptr : new_code_scales(platform, problem.max_m, problem.k)) {
  }

  // Adds `update` to `residual`, in place, unless this is the model's first norm. Only launches.
  Input run(int64_t m, const void* update, void* residual, gm::Stream stream) const {
    op_.run({.m = m,
             .x = adds_ ? update : residual,
             .residual = adds_ ? residual : nullptr,
             .weight = weight_,
             .out = out_,
             .residual_out = adds_ ? residual : nullptr,
             .scales = scales_},
            {}, stream);
    return {.m = m, .x = out_, .scales = scales_};
  }

 private:
  static gm::Norm writing(gm::Norm problem, gm::Format output) {
    problem.output = output;
    return problem;
  }

  static void* upload(Platform& platform, const Tensor* weight, const gm::Norm& problem) {
    const bool is_fp16 = problem.input == gm::Format::fp16;
    if (weight == nullptr) return platform.upload(std::vector<uint16_t>(problem.k, is_fp16 ? 0x3C00 : 0x3F80));  // ones
    if (weight->dtype != (is_fp16 ? "F16" : "BF16") || weight->shape != std::vector{problem.k})
      throw std::runtime_error("a norm's weight does not have the embeddings' dtype and width");
    return platform.upload(weight->bytes);
  }

  bool adds_;
  gm::NormOp op_;
  void* weight_;
  void* out_;
  void* scales_;
};
