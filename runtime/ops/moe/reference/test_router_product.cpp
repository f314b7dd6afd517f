#include "runtime/ops/moe/reference/test_router_product.h"

#include <cmath>
#include <limits>

#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

using Logits = std::vector<std::vector<double>>;

Logits reference_logits(verify::Verifier& verifier, const MoeSpec& spec, const TestRouterProduct& router,
                        const verify::Array& x) {
  std::vector<verify::Expected> ranges(x.rows * spec.logit_count());
  const auto bytes = static_cast<int64_t>(ranges.size() * sizeof(verify::Expected));
  verify::Product product = {.batch = 1, .m = x.rows, .n = spec.logit_count(), .k = spec.hidden()};
  product.activation.limit = std::numeric_limits<float>::infinity();
  product.x.values = x;
  product.weights.values = router.weights;
  product.bias = router.bias;
  product.expected = reinterpret_cast<verify::Expected*>(verifier.take(bytes));
  verifier.compute(product);
  verifier.device().download(ranges.data(), product.expected, bytes, verifier.stream());
  Logits logits(x.rows);
  for (int64_t index = 0; index < std::ssize(ranges); ++index) {
    const double exact = verify::Range{ranges[index].low, ranges[index].high}.middle();
    logits[index / product.n].push_back(verify::narrowed(verify::number_of(spec.router.logit_format), exact));
  }
  return logits;
}

}  // namespace

TestRouterProduct make_test_router_product(verify::Verifier& verifier, const MoeSpec& spec) {
  const verify::OperandRequest weights = {.kind = FixtureKind::kExact,
                                          .format = spec.activations(),
                                          .is_weights = true,
                                          .rows = spec.logit_count(),
                                          .k = spec.hidden(),
                                          .magnitude = 1 / std::sqrt(static_cast<double>(spec.hidden()))};
  const verify::ArrayShape bias = {.number = verify::number_of(spec.activations()), .columns = spec.logit_count()};
  TestRouterProduct router = {verify::make_operand(verifier, weights).operand.values,
                              verify::make_terms(verifier, FixtureKind::kExact, bias, 0.125)};
  router.bias.row_stride = 0;
  return router;
}

TestRouting route_hidden_states(verify::Verifier& verifier, const MoeSpec& spec, const TestRouterProduct& router,
                                const verify::Array& x, uint64_t seed) {
  TestRouting routing;
  routing.ids.resize(x.rows * spec.traffic().top_k);
  routing.weights.resize(routing.ids.size());
  const Logits logits = reference_logits(verifier, spec, router, x);
  verify::Array zeros = x;
  zeros.rows = 1;
  zeros.data = verifier.take(2 * x.columns);
  verifier.device().fill(zeros.data, 0, 2 * x.columns, verifier.stream());
  const std::vector<double> of_zeros = reference_logits(verifier, spec, router, zeros).front();
  // The first token keeps its values, so that something is always computed.
  do {
    routing.bias = draw_router_bias(spec, seed++);
  } while (!route_by_logits(spec, of_zeros, 0, routing) || !route_by_logits(spec, logits[0], 0, routing));
  for (int64_t token = 1; token < x.rows; ++token) {
    if (route_by_logits(spec, logits[token], token, routing)) continue;
    verifier.device().fill(static_cast<uint16_t*>(x.data) + token * x.row_stride, 0, 2 * x.columns, verifier.stream());
    route_by_logits(spec, of_zeros, token, routing);
  }
  return routing;
}

}  // namespace gs
