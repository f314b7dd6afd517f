#include "runtime/ops/gemm/wrappers/reordered.h"

#include "runtime/ops/gemm/staging/reordering.h"
#include "runtime/ops/gemm/wrappers/wrapper_tactic.h"

namespace gs {
namespace {

class ReorderedTactic final : public WrapperTactic {
 public:
  ReorderedTactic(std::unique_ptr<Tactic> product, const GemmSpec& spec, const Reordering& reordering)
      : WrapperTactic(std::move(product), "_reordered", {reordering.kernel()}), spec_(spec), reordering_(reordering) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const auto* given = call.operands_as<GemmOperands>();
    GemmOperands operands = given != nullptr ? *given : GemmOperands{};
    Matrix& x = operands.x;
    ReorderJob job = Reordering::job_shape(spec_.k, call.m, spec_.batch);
    job.out = workspace_at<uint16_t>(call.workspace,
                                     steps.reserve(Size(job.out_stride) * call.m * spec_.batch * sizeof(uint16_t)));
    job.x = static_cast<const uint16_t*>(std::exchange(x.data, job.out));
    job.x_stride = std::exchange(x.row_stride, job.out_stride);
    job.x_part_stride = std::exchange(x.batch_stride, call.m * job.out_stride);
    job.orders = operands.input_order;
    reordering_.list_step(job, steps);
    Call product_call = call;
    if (given != nullptr) product_call.operands = &operands;
    return inner().list_steps(product_call, steps);
  }

 private:
  GemmSpec spec_;
  Reordering reordering_;
};

}  // namespace

Tactics with_reordered_x(Tactics products, const GemmSpec& spec, const Target& target) {
  const Reordering reordering(target);
  for (auto& tactic : products) tactic = std::make_unique<ReorderedTactic>(std::move(tactic), spec, reordering);
  return products;
}

}  // namespace gs
