#include "runtime/ops/moe/reference/test_experts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/verify/product_tiles.h"
#include "runtime/ops/gemm/fixture.h"
#include "runtime/ops/gemm/pack/packing.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

std::vector<ExpertCopy> copies_of_experts(verify::Verifier& verifier, const GemmSpec& spec,
                                          const verify::Operand& weights, const FixtureRequest& fixture) {
  const int count = fixture.copies;
  const bool is_packed = spec.layout == Layout::kPacked;
  const auto values =
      is_packed ? verifier.copies(pack_test_weights(verifier, spec, weights, fixture.kind), packed_bytes(spec), count)
                : verifier.copies(weights.values.data, verify::bytes_of(weights.values), count);
  std::vector<ExpertCopy> copies;
  copies.reserve(values.size());
  for (const std::byte* copy : values) copies.push_back({copy});
  if (is_packed || weights.scales.data == nullptr) return copies;
  const auto scales = verifier.copies(weights.scales.data, verify::bytes_of(weights.scales), count);
  for (size_t i = 0; i < copies.size(); ++i) {
    copies[i].scales = scales[i];
    copies[i].zeros = static_cast<const uint8_t*>(weights.zeros.data);
  }
  return copies;
}

}  // namespace

TestExperts make_test_experts(verify::Verifier& verifier, const GroupedSpec& spec, const FixtureRequest& fixture,
                              const TestExpertsRequest& request) {
  const GemmSpec& dense = spec.dense;
  const verify::OperandData weights =
      verify::make_operand(verifier, {.kind = fixture.kind,
                                      .format = dense.weights,
                                      .is_weights = true,
                                      .batch = dense.batch,
                                      .rows = dense.n,
                                      .k = dense.k,
                                      .magnitude = request.magnitude / std::sqrt(std::max<double>(dense.k, 1)),
                                      .pad_values = request.pads,
                                      .pad_scales = request.pads,
                                      .scale_layout = dense.weight_scale_layout,
                                      .group_size = dense.group_size,
                                      .zero_points = dense.zero_points,
                                      .scale_format = dense.scale_format});
  verify::Product product = {.batch = dense.batch,
                             .n = spec.valid_n,
                             .k = dense.k,
                             .weights = weights.operand,
                             .activation = {dense.nonlinearity, dense.gate_alpha, dense.gate_beta, dense.limit},
                             .gate_order = dense.gate_order,
                             .rows_between_halves = (dense.n - spec.valid_n) / 2};
  if (dense.act_order)
    product.x.column_map = verify::make_column_orders(verifier, dense.batch, dense.k, fixture.seed + dense.n);
  const double scale = weights.global_scale * request.x_scale;
  const bool is_exact = fixture.kind == FixtureKind::kExact;
  if (is_exact || scale != 1) product.alpha = make_expert_factors(verifier, fixture.kind, dense.batch, scale);
  if (is_exact && product.gated()) product.gate_alpha = make_expert_factors(verifier, fixture.kind, dense.batch, scale);
  if (dense.bias == Bias::kChannel) {
    product.bias =
        verify::make_terms(verifier, fixture.kind,
                           {.number = verify::number_of(dense.bias_format), .batch = dense.batch, .columns = dense.n},
                           request.magnitude / 2);
    product.bias.row_stride = 0;
  }
  return {product, copies_of_experts(verifier, dense, weights.operand, fixture)};
}

verify::Array make_expert_factors(verify::Verifier& verifier, FixtureKind kind, int64_t experts, double magnitude) {
  return {
      .data = verify::make_factors(verifier, kind, experts, 1, magnitude).data, .batch = experts, .batch_stride = 1};
}

void set_expert_rows(verify::Verifier& verifier, std::span<const int32_t> counts, verify::Product& product) {
  std::vector<verify::TokenSpan> spans;
  product.m = 0;
  for (int64_t expert = 0; expert < std::ssize(counts); ++expert) {
    const int64_t end = product.m + counts[expert];
    for (int64_t first = product.m; first < end; first += verify::kProductTile) {
      spans.push_back({expert, first, std::min(first + verify::kProductTile, end)});
    }
    product.m = end;
  }
  product.spans = uploaded(verifier, spans);
  product.span_count = std::ssize(spans);
}

std::optional<std::string> CheckedStatus::find_mismatch(uint32_t expected, Stream stream) const {
  uint32_t got = 0;
  device_.download(&got, word_, sizeof got, stream);
  if (got == expected) return std::nullopt;
  return fmt::format("the status word is {}, expected {}", got, expected);
}

}  // namespace gs
