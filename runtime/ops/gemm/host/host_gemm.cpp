#include "runtime/ops/gemm/host/host_gemm.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

#include "kernels/epilogue/epilogue_math.h"
#include "runtime/base/error.h"
#include "runtime/ops/gemm/host/host_tile.h"

namespace gs {
namespace {

class HostGemmTactic final : public Tactic {
 public:
  HostGemmTactic(const GemmSpec& spec, const Target& target, HostBlocking blocking)
      : Tactic({.name = fmt::format("host_t{}_r{}", blocking.tokens, blocking.rows), .backend = Backend::kHost}),
        spec_(spec),
        blocking_(blocking),
        row_blocks_(ceil_div(RowOrder::of(spec.n, spec.nonlinearity, spec.gate_order).tile_rows(), blocking.rows)),
        threads_(std::max(target.device.sm_count, 1)) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    steps.compute([&] { return time_us(call.m); }, [&](Device& device) { multiply(call, device); });
    return Verdict::accept();
  }

 private:
  double time_us(int64_t m) const {
    const auto tokens = static_cast<double>(std::min<int64_t>(m, blocking_.tokens));
    return static_cast<double>(ceil_div(task_count(m), threads_)) *
           estimate_host_tile_us(spec_.activations, spec_.weights, spec_.k, tokens, blocking_.rows);
  }

  void multiply(const Call& call, Device& device) const {
    const auto& operands = *call.operands_as<GemmOperands>();
    const int64_t token_blocks = ceil_div(call.m, blocking_.tokens);
    device.parallel_for(task_count(call.m), [&](int64_t index) {
      const int64_t batch = index / token_blocks / row_blocks_;
      const int64_t first_token = index % token_blocks * blocking_.tokens;
      std::array<int64_t, kHostMaxBlock> tokens;
      std::iota(tokens.begin(), tokens.end(), first_token);
      const std::span x_rows(tokens.data(), std::min<size_t>(blocking_.tokens, call.m - first_token));
      HostSums sums;
      multiply_on_host(
          {operands, batch, x_rows, batch, index / token_blocks % row_blocks_ * blocking_.rows, blocking_.rows}, sums);
      sums.for_each_output([&](int token, int64_t channel, float first, float second) {
        finish_output(operands.epilogue, sums.order, batch, first_token + token, channel, first, second);
      });
    });
  }

  int64_t task_count(int64_t m) const { return spec_.batch * row_blocks_ * ceil_div(m, blocking_.tokens); }

  GemmSpec spec_;
  HostBlocking blocking_;
  int64_t row_blocks_;
  int threads_;
};

}  // namespace

Tactics host_gemm_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  for (const HostBlocking blocking : kHostBlockings) {
    tactics.push_back(std::make_unique<HostGemmTactic>(spec, target, blocking));
  }
  return tactics;
}

}  // namespace gs
