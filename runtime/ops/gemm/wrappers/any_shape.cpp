#include "runtime/ops/gemm/wrappers/any_shape.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/gemm/staging/separate_epilogue.h"
#include "runtime/ops/gemm/staging/staging.h"
#include "runtime/ops/gemm/unaligned/unaligned_kernel.h"
#include "runtime/ops/gemm/wrappers/wrapper_tactic.h"

namespace gs {
namespace {

// With fewer tokens, the unaligned kernel reads misaligned weights sooner than a copy does.
constexpr int64_t kLeastTokensForWeightCopy = 65;

class StagedTactic final : public WrapperTactic {
 public:
  // `waiting_product` is the same without constant weights, for a call whose weights are copied. It may be null.
  StagedTactic(std::unique_ptr<Tactic> product, std::unique_ptr<Tactic> waiting_product,
               std::shared_ptr<const Staging> staging)
      : WrapperTactic(std::move(product), staging->suffix(), staging->kernels(), staging->standby()),
        waiting_product_(std::move(waiting_product)),
        staging_(std::move(staging)) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const GemmSpec& spec = staging_->inner_spec();
    const auto* given = call.operands_as<GemmOperands>();
    const bool has_values = given != nullptr && spec.k > 0;
    const bool realigns_x = has_values && !is_vector_aligned(given->x, spec.batch);
    const bool realigns_weights = has_values && !is_vector_aligned(given->weights, spec.batch) &&
                                  (spec.batch_invariant || call.m >= kLeastTokensForWeightCopy);
    if (!realigns_x && !realigns_weights && !staging_->copies_inputs()) {
      return inner().list_steps(call, steps);
    }

    StagedCall staged = {.operands = given != nullptr ? *given : GemmOperands{},
                         .x_rows = call.m,
                         .x_parts = spec.batch,
                         .workspace = call.workspace,
                         .realigns_x = realigns_x,
                         .realigns_weights = realigns_weights};
    if (const Verdict verdict = staging_->list_inputs(staged, steps); !verdict) return verdict;
    Call product_call = call;
    if (given != nullptr) product_call.operands = &staged.operands;
    const Tactic& product = realigns_weights && waiting_product_ ? *waiting_product_ : inner();
    return product.list_steps(product_call, steps);
  }

 private:
  std::unique_ptr<Tactic> waiting_product_;
  std::shared_ptr<const Staging> staging_;
};

class SeparateEpilogueTactic final : public WrapperTactic {
 public:
  SeparateEpilogueTactic(std::unique_ptr<Tactic> product, const GemmSpec& spec, const SeparateEpilogue& epilogue)
      : WrapperTactic(std::move(product), kEpilogueSuffix, {epilogue.kernel()}), spec_(spec), epilogue_(epilogue) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    constexpr int kTileTokens = 16;
    const auto* given = call.operands_as<GemmOperands>();
    GemmOperands operands = given != nullptr ? *given : GemmOperands{};
    operands.epilogue = epilogue_.reserve_sums(call.m, spec_.batch, call.workspace, steps);
    Call product_call = call;
    if (given != nullptr) product_call.operands = &operands;
    if (const Verdict verdict = inner().list_steps(product_call, steps); !verdict) return verdict;
    return epilogue_.list_step(TileCut::of_dense(spec_, call.m, kTileTokens, given), operands.epilogue,
                               static_cast<double>(call.m) * static_cast<double>(spec_.batch), steps);
  }

 private:
  GemmSpec spec_;
  SeparateEpilogue epilogue_;
};

// The product pairs only whole groups of gate and up rows. The unaligned kernel then computes the few channels left.
class GateTailTactic final : public WrapperTactic {
 public:
  GateTailTactic(std::unique_ptr<Tactic> product, const UnalignedKernel& tail, int64_t first_channel)
      : WrapperTactic(std::move(product), "_tail", {&tail.kernel()}), tail_(tail), first_channel_(first_channel) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const Verdict verdict = inner().list_steps(call, steps);
    return verdict ? tail_.list_dense_step(call, first_channel_, steps) : verdict;
  }

 private:
  UnalignedKernel tail_;
  int64_t first_channel_;
};

// One for every M, which keeps a batch-invariant problem so.
std::optional<UnalignedKernel> tail_kernel(const GemmSpec& spec, int64_t first_channel, const Target& target) {
  constexpr int64_t kTypicalTokens = 256;
  std::optional<UnalignedKernel> fastest;
  double least_us = 0;
  for (const UnalignedKernel& kernel : unaligned_kernels(spec, target)) {
    Steps steps = Steps::estimating();
    if (!kernel.list_dense_step({.m = kTypicalTokens}, first_channel, steps)) continue;
    if (fastest && steps.time_us() >= least_us) continue;
    fastest = kernel;
    least_us = steps.time_us();
  }
  return fastest;
}

Tactics staged_tactics(TacticKind kind, const GemmSpec& spec, const Target& target) {
  const auto staging = std::make_shared<const Staging>(spec, target);
  if (!staging->is_possible()) return {};
  GemmSpec inner = staging->inner_spec();
  Tactics tactics = kind(inner, target);
  const bool loads_early = std::exchange(inner.constant_weights, false) && inner.layout == Layout::kPlain;
  Tactics waiting = loads_early ? kind(inner, target) : Tactics(tactics.size());
  for (size_t i = 0; i < tactics.size(); ++i) {
    tactics[i] = std::make_unique<StagedTactic>(std::move(tactics[i]), std::move(waiting.at(i)), staging);
  }
  return tactics;
}

// `staged` is the product after any copies.
Tactics gate_tail_tactics(TacticKind kind, const GemmSpec& spec, const GemmSpec& staged, const Target& target) {
  const int64_t first_channel = spec.out_width() / kLeastGateGroup * kLeastGateGroup;
  if (gate_group(staged) != kLeastGateGroup || first_channel == 0) return {};
  const std::optional<UnalignedKernel> tail = tail_kernel(spec, first_channel, target);
  if (!tail) return {};
  GemmSpec body = spec;
  body.leaves_gate_tail = true;
  Tactics tactics = staged_tactics(kind, body, target);
  for (auto& tactic : tactics) tactic = std::make_unique<GateTailTactic>(std::move(tactic), *tail, first_channel);
  return tactics;
}

}  // namespace

Tactics with_any_shape(TacticKind kind, const GemmSpec& spec, const Target& target) {
  const GemmSpec staged = Staging(spec, target).inner_spec();
  if (!has_ragged_gates(staged)) return staged_tactics(kind, spec, target);

  Tactics tactics = gate_tail_tactics(kind, spec, staged, target);
  if (tactics.empty()) {
    for (auto& sums : staged_tactics(kind, sums_spec(spec), target)) {
      tactics.push_back(with_separate_epilogue(std::move(sums), spec, target));
    }
  }
  // Some tile kernels pair any width, but they may round differently.
  if (!spec.batch_invariant) std::ranges::move(staged_tactics(kind, spec, target), std::back_inserter(tactics));
  return tactics;
}

std::unique_ptr<Tactic> with_separate_epilogue(std::unique_ptr<Tactic> product, const GemmSpec& spec,
                                               const Target& target) {
  return std::make_unique<SeparateEpilogueTactic>(std::move(product), spec, SeparateEpilogue(spec, target));
}

}  // namespace gs
