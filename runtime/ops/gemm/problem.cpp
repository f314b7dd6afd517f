#include "runtime/ops/gemm/problem.h"

#include <algorithm>
#include <iterator>

#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/gemm/cublaslt/tactics.h"
#include "runtime/ops/gemm/cublaslt/with_epilogue.h"
#include "runtime/ops/gemm/fixture.h"
#include "runtime/ops/gemm/gemv/tactics.h"
#include "runtime/ops/gemm/generic/tactics.h"
#include "runtime/ops/gemm/host/host_gemm.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/gemm/staging/staging.h"
#include "runtime/ops/gemm/tensor_core/dense_tactic.h"
#include "runtime/ops/gemm/tile/tile_kernel.h"
#include "runtime/ops/gemm/unaligned/unaligned_kernel.h"
#include "runtime/ops/gemm/wrappers/any_shape.h"
#include "runtime/ops/gemm/wrappers/converted.h"
#include "runtime/ops/gemm/wrappers/reordered.h"

namespace gs {
namespace {

Tactics tile_tactics(const GemmSpec& spec, const Target& target) {
  return with_any_shape(tensor_core_tactics, spec, target);
}

Tactics product_tactics(const GemmSpec& spec, const Target& target) {
  if (target.device.is_host()) return with_any_output(host_gemm_tactics, spec, target);
  Tactics all;
  const auto add = [&](Tactics more) { std::ranges::move(more, std::back_inserter(all)); };
  const auto add_kind = [&](TacticKind kind) {
    // The FP8 tensor cores add in another order than those for the widened copy.
    if (!spec.batch_invariant || !widens_activations(spec.product())) add(with_any_output(kind, spec, target));
    add(with_widened_activations(kind, spec, target));
  };
  for (const TacticKind kind : {tile_tactics, gemv_tactics, fp4_gemv_tactics}) add_kind(kind);
  if (spec.output == Format::kFp8Block && gates_whole_fp8_blocks(spec)) add(tile_tactics(spec, target));
  // Each kind adds in an order of its own, so a batch-invariant problem has the first that can serve it.
  const auto wants_more = [&] { return !spec.batch_invariant || makes_way_for_generic(all, target.device); };
  if (wants_more()) add_kind(unaligned_tactics);
  if (wants_more()) add(with_any_output(generic_gemm_tactics, spec, target));
  add(cublaslt_tactics(spec, target));
  return all;
}

}  // namespace

Fields GemmProblem::fields() const { return fields_of(spec_); }
Fields GemmProblem::key() const { return key_of(spec_); }

void GemmProblem::check_m(int64_t m) const {
  if (m < 0) bad_input("\"m\" is {}, but must not be negative", m);
  check_addressable("the activations", spec_.batch, m, spec_.k);
  check_addressable("the output", spec_.batch, m, spec_.n);
}

Work GemmProblem::work(int64_t m) const {
  const auto batch = static_cast<double>(spec_.batch);
  const auto n = static_cast<double>(spec_.n);
  const auto k = static_cast<double>(spec_.k);
  const double tokens = batch * static_cast<double>(m);
  const double weight_bytes = batch * n * k * bytes_per_weight(spec_);
  const double token_bytes = k * bytes_per_value(spec_.activations) +
                             static_cast<double>(spec_.out_width()) * bytes_per_value(spec_.output) +
                             (spec_.bias == Bias::kElement ? n * bytes_per_value(spec_.bias_format) : 0);
  return {.bytes = weight_bytes + tokens * token_bytes,
          .cold_bytes = weight_bytes,
          .flops = 2 * tokens * n * k,
          .rate_factor = rate_factor(spec_.product())};
}

int64_t GemmProblem::spare_workspace_bytes(int64_t max_m) const {
  return spare_bytes_for_x(spec_, Size(max_m) * spec_.batch);
}

Tactics GemmProblem::tactics(const Target& target) const {
  Tactics products = product_tactics(spec_, target);
  return spec_.act_order ? with_reordered_x(std::move(products), spec_, target) : std::move(products);
}

Tactics GemmProblem::discover_tactics(Device& device, int64_t m) const {
  if (device.description().is_host()) return {};
  Tactics tactics = discover_cublaslt_tactics(spec_, device, m);
  return tactics.empty() ? discover_cublaslt_with_epilogue(spec_, device, m) : std::move(tactics);
}

std::unique_ptr<Tactic> GemmProblem::tactic_named(const Target& target, std::string_view name) const {
  if (!target.device.is_host()) {
    if (auto tactic = cublaslt_with_epilogue_named(spec_, target, name)) return tactic;
    if (auto tactic = cublaslt_tactic_named(spec_, target, name)) return tactic;
  }
  return Problem::tactic_named(target, name);
}

// The nearest product that cuBLASLt computes: what it lacks of the epilogue is left out, in its favour.
std::unique_ptr<Problem> GemmProblem::vendor_baseline() const {
  GemmSpec twin = {.n = spec_.n, .k = spec_.k, .batch = spec_.batch};
  if (const MainLoop loop = spec_.product().main_loop;
      (loop == MainLoop::kDirect || loop == MainLoop::kPromoted) && !is_int8(spec_.weights)) {
    twin.weights = spec_.weights;
    twin.activations = spec_.activations;
    twin.output = twin.bias_format = is_unscaled(spec_.output) ? spec_.output : Format::kBf16;
  }
  if (spec_.bias != Bias::kToken && spec_.bias_format == twin.bias_format) twin.bias = spec_.bias;
  twin.constant_weights = spec_.constant_weights;
  return std::make_unique<GemmProblem>(twin);
}

std::unique_ptr<Fixture> GemmProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return make_gemm_fixture(spec_, device, request);
}

Operation gemm_operation() {
  return {"gemm", gemm_field_help(), [](const Fields& fields) -> std::unique_ptr<Problem> {
            return std::make_unique<GemmProblem>(gemm_spec_of(fields));
          }};
}

}  // namespace gs
