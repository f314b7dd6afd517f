#include "runtime/ops/moe/problems.h"

#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/gemm/staging/staging.h"
#include "runtime/ops/moe/grouped/tactics.h"
#include "runtime/ops/moe/layer/tactics.h"
#include "runtime/ops/moe/reference/fixtures.h"
#include "runtime/ops/moe/spec/fields.h"

namespace gs {
namespace {

void check_grouped_m(const GroupedSpec& spec, int64_t m) {
  const int64_t most = kMostGroupedRows / spec.traffic.top_k;
  if (m < 0 || m > most) bad_input("\"m\" is {}, but must be from 0 to {}, since rows have 32-bit indices", m, most);
  check_addressable("the activations", spec.traffic.top_k, m, spec.dense.k);
  check_addressable("the output", spec.traffic.top_k, m, spec.dense.n);
}

// Of the weights alone: only those of busy experts are read.
Work weight_work(const GroupedSpec& spec, int64_t m) {
  const GemmSpec& dense = spec.dense;
  const double values = static_cast<double>(spec.valid_n) * static_cast<double>(dense.k);
  const double row_bytes = static_cast<double>(dense.k) * bytes_per_weight(dense);
  return {.bytes = spec.traffic.busy_experts(m) * static_cast<double>(spec.valid_n) * row_bytes,
          .cold_bytes = static_cast<double>(dense.batch * dense.n) * row_bytes,
          .flops = 2 * spec.traffic.rows(m) * values,
          .rate_factor = rate_factor(dense.product())};
}

Fields traffic_fields(const Traffic& traffic) {
  if (traffic.routing == Routing::kRandom) return {};
  return {{"routing", word_of(traffic.routing)}};
}

}  // namespace

Fields GroupedProblem::fields() const { return fields_of(spec_); }
Fields GroupedProblem::key() const { return key_of(spec_); }
Fields GroupedProblem::traffic() const { return traffic_fields(spec_.traffic); }
void GroupedProblem::check_m(int64_t m) const { check_grouped_m(spec_, m); }

// Gathered rows may all be the same one.
Work GroupedProblem::work(int64_t m) const {
  const GemmSpec& dense = spec_.dense;
  Work work = weight_work(spec_, m);
  work.bytes += static_cast<double>(m * spec_.out_channels()) * bytes_per_value(dense.output);
  if (!spec_.gather) work.bytes += static_cast<double>(m * dense.k) * bytes_per_value(dense.activations);
  return work;
}

int64_t GroupedProblem::spare_workspace_bytes(int64_t max_m) const { return spare_bytes_for_x(spec_.dense, max_m); }

Tactics GroupedProblem::tactics(const Target& target) const { return grouped_tactics(spec_, target); }

std::unique_ptr<Fixture> GroupedProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return make_grouped_fixture(spec_, device, request);
}

Fields MoeProblem::fields() const { return fields_of(spec_); }
Fields MoeProblem::key() const { return key_of(spec_); }
Fields MoeProblem::traffic() const { return traffic_fields(spec_.traffic()); }

void MoeProblem::check_m(int64_t m) const {
  check_grouped_m(spec_.first, m);
  check_grouped_m(spec_.second, m);
}

Work MoeProblem::work(int64_t m) const {
  const Work first = weight_work(spec_.first, m);
  const Work second = weight_work(spec_.second, m);
  return {.bytes = first.bytes + second.bytes +
                   2 * static_cast<double>(m * spec_.hidden()) * bytes_per_value(spec_.activations()),
          .cold_bytes = first.cold_bytes + second.cold_bytes,
          .flops = first.flops + second.flops,
          .rate_factor = first.rate_factor};
}

// Quantising takes any x.
int64_t MoeProblem::spare_workspace_bytes(int64_t max_m) const {
  return spec_.quantizes() ? 0 : spare_bytes_for_x(spec_.first.dense, max_m);
}

Tactics MoeProblem::tactics(const Target& target) const { return layer_tactics(spec_, target); }

std::unique_ptr<Fixture> MoeProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return make_layer_fixture(spec_, device, request);
}

Operation grouped_operation() {
  return {"grouped", grouped_field_help(), [](const Fields& fields) -> std::unique_ptr<Problem> {
            return std::make_unique<GroupedProblem>(grouped_spec_of(fields));
          }};
}

Operation moe_operation() {
  return {"moe", moe_field_help(), [](const Fields& fields) -> std::unique_ptr<Problem> {
            return std::make_unique<MoeProblem>(moe_spec_of(fields));
          }};
}

}  // namespace gs
