// With exact data only the first product is exact. That still fixes nearly every value that the second product reads,
// FP8's too, so the first pass is the sharp one here as well.
#include <fmt/core.h>

#include <cmath>

#include "kernels/verify/experts.h"
#include "runtime/ops/gemm/fixture.h"
#include "runtime/ops/moe/reference/fixtures.h"
#include "runtime/ops/moe/reference/layer_reference.h"
#include "runtime/ops/moe/reference/test_experts.h"
#include "runtime/ops/moe/reference/test_router_product.h"
#include "runtime/ops/moe/spec/operands.h"
#include "runtime/verify/checked_output.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

class MoeFixture final : public Fixture {
 public:
  MoeFixture(const MoeSpec& spec, Device& device, const FixtureRequest& request)
      : spec_(spec),
        request_(request),
        routing_(make_test_routing(spec, request.kind, request.m, request.seed)),
        verifier_(device, request),
        output_(verifier_, {.number = verify::number_of(spec.activations()),
                            .rows = request.m,
                            .columns = spec.hidden(),
                            .pad_rows = is_exact()}),
        status_(verifier_) {
    const verify::Array x =
        verify::make_operand(verifier_, {.kind = spec.router.has_product ? FixtureKind::kExact : request.kind,
                                         .format = spec.activations(),
                                         .rows = request.m,
                                         .k = spec.hidden(),
                                         .pad_values = is_exact()})
            .operand.values;
    if (spec.router.has_product) {
      router_ = make_test_router_product(verifier_, spec);
      if (request.kind != FixtureKind::kTiming)
        routing_ = route_hidden_states(verifier_, spec, router_, x, request.seed);
    }
    const TestExperts first = make_test_experts(verifier_, spec.first, request, {telling_magnitude(spec.first.dense)});
    const TestExperts second = make_test_experts(verifier_, spec.second, request, {1});
    make_calls(x, first, second);
    if (request.kind != FixtureKind::kTiming) {
      compute_layer_reference(device, {spec, request, routing_, x, first.product, second.product, output_.expected()});
    }
    for (const int64_t token : routing_.padding_tokens) {
      device.fill(static_cast<uint16_t*>(x.data) + token * x.row_stride, verify::kPoison, 2 * x.columns,
                  request.stream);
    }
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }
  uint64_t output_digest() const override { return output_.digest(); }

  void poison(Stream stream) override {
    output_.poison(stream);
    status_.clear(stream);
    const RouteArgs& route = operands_.front().route;
    if (route.ids == nullptr) return;
    verifier_.device().fill(route.ids, verify::kPoison, slot_bytes(), stream);
    verifier_.device().fill(route.weights, verify::kPoison, slot_bytes(), stream);
  }

  std::optional<std::string> find_mismatch(Stream stream) override {
    if (auto mismatch = find_wrong_choice(stream)) return mismatch;
    if (auto mismatch = output_.find_mismatch(stream)) return mismatch;
    return status_.find_mismatch(routing_.has_bad_id ? kFlagBadIndex : 0, stream);
  }

 private:
  bool is_exact() const { return request_.kind == FixtureKind::kExact; }
  int64_t slot_bytes() const { return std::ssize(routing_.ids) * static_cast<int64_t>(sizeof(int32_t)); }

  std::optional<std::string> find_wrong_choice(Stream stream) {
    const RouteArgs& route = operands_.front().route;
    if (route.ids == nullptr) return std::nullopt;
    std::vector<int32_t> ids(routing_.ids.size());
    std::vector<float> weights(ids.size());
    verifier_.device().download(ids.data(), route.ids, slot_bytes(), stream);
    verifier_.device().download(weights.data(), route.weights, slot_bytes(), stream);
    for (size_t slot = 0; slot < ids.size(); ++slot) {
      const float wanted = routing_.weights[slot];
      const double tolerance = verify::WeightedSum::kWeightTolerance / 2 * std::fabs(wanted);
      if (ids[slot] == routing_.ids[slot] && std::fabs(weights[slot] - wanted) <= tolerance) continue;
      return fmt::format("choice {} of token {} is expert {} with weight {:.9g}, expected {} with {:.9g}",
                         slot % route.choices(), slot / route.choices(), ids[slot], weights[slot], routing_.ids[slot],
                         wanted);
    }
    return std::nullopt;
  }

  const void* upload_logits(const std::vector<float>& logits) {
    if (spec_.router.logit_format == Format::kFp32) return uploaded(verifier_, logits);
    std::vector<uint16_t> codes(logits.size());
    const verify::Number number = verify::number_of(spec_.router.logit_format);
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint16_t>(verify::encode(number, logits[i]));
    return uploaded(verifier_, codes);
  }

  void give_routing(const TestRouting& routing, gemmsmith_moe_args& args) {
    if (!spec_.routes()) {
      args.ids = uploaded(verifier_, routing.ids);
      args.routing_weights = uploaded(verifier_, routing.weights);
      return;
    }
    if (spec_.router.has_product) {
      if (!operands_.empty()) router_ = make_test_router_product(verifier_, spec_);
      args.router_weights = router_.weights.data;
      args.logit_bias = router_.bias.data;
    } else {
      args.logits = upload_logits(routing.logits);
    }
    if (!routing.bias.empty()) args.router_bias = uploaded(verifier_, routing.bias);
    if (!is_exact()) return;
    args.chosen_ids = reinterpret_cast<int32_t*>(verifier_.take(slot_bytes()));
    args.chosen_weights = reinterpret_cast<float*>(verifier_.take(slot_bytes()));
  }

  // Each copy of the weights has a routing of its own.
  void make_calls(const verify::Array& x, const TestExperts& first, const TestExperts& second) {
    gemmsmith_moe_args args = {};
    args.m = request_.m;
    args.x = x.data;
    args.x_stride = x.row_stride;
    args.out = output_.array().data;
    args.out_stride = output_.array().row_stride;
    args.w1_alpha = floats_of(first.product.alpha);
    args.w1_gate_scales = floats_of(first.product.gate_alpha);
    args.w1_bias = first.product.bias.data;
    args.w2_alpha = floats_of(second.product.alpha);
    args.w2_bias = second.product.bias.data;
    args.w1_input_order = first.product.x.column_map;
    args.w2_input_order = second.product.x.column_map;
    args.first_expert = spec_.traffic().first_expert();
    args.status = status_.word();
    for (size_t copy = 0; copy < first.copies.size(); ++copy) {
      give_routing(copy == 0 ? routing_ : make_test_routing(spec_, request_.kind, request_.m, request_.seed + copy),
                   args);
      args.w1 = first.copies[copy].weights;
      args.w1_scales = first.copies[copy].scales;
      args.w2 = second.copies[copy].weights;
      args.w2_scales = second.copies[copy].scales;
      operands_.push_back(moe_operands(spec_, args));
    }
  }

  MoeSpec spec_;
  FixtureRequest request_;
  TestRouting routing_;
  TestRouterProduct router_;
  verify::Verifier verifier_;
  verify::CheckedOutput output_;
  CheckedStatus status_;
  std::vector<MoeOperands> operands_;
};

}  // namespace

std::unique_ptr<Fixture> make_layer_fixture(const MoeSpec& spec, Device& device, const FixtureRequest& request) {
  return std::make_unique<MoeFixture>(spec, device, request);
}

}  // namespace gs
