#include <optional>
#include <vector>

#include "kernels/verify/normalization.h"
#include "runtime/ops/norm/problem.h"
#include "runtime/ops/quantize/quantized_output.h"

namespace gs {
namespace {

// No data make a norm exact. The first pass has padded rows instead, with outliers, and one row in eight is so small
// that epsilon counts.
class NormFixture final : public Fixture {
 public:
  NormFixture(const NormSpec& spec, Device& device, const FixtureRequest& request)
      : verifier_(device, request), output_(verifier_, spec.rows, request) {
    const bool is_first_pass = request.kind == FixtureKind::kExact;
    const verify::Number number = verify::number_of(spec.rows.input);
    const verify::ArrayShape shape = {
        .number = number, .rows = request.m, .columns = spec.rows.k, .pad_rows = is_first_pass};
    const std::vector<double> steps = {0.25, -0.75, 1.25, -1.75, 2.5,   -3.5, 5,    -6,
                                       1,    -1,    0.5,  0,     -0.25, 0.75, -2.5, 24};
    const verify::Distribution values = is_first_pass ? choice_of(number, steps, 0x1p-12) : verify::bell(1);
    verify::Normalization reference = {
        .x = verifier_.filled(shape, values),
        .residual = spec.residual ? verifier_.filled(shape, values) : verify::Array{},
        .weight = verifier_.filled({.number = number, .columns = spec.rows.k}, verify::uniform(-2, 2)),
        .weight_offset = spec.unit_offset ? 1.0 : 0.0,
        .epsilon = spec.epsilon,
        .results = {},
        .sums = nullptr};
    if (spec.residual) sums_.emplace(verifier_, shape);
    make_calls(spec, reference, request.copies);
    if (request.kind != FixtureKind::kTiming) {
      reference.results = verifier_.array({.rows = request.m, .columns = spec.rows.k});
      if (sums_) reference.sums = sums_->expected();
      verifier_.run(reference, "verify", {{"job", "normalization"}});
      output_.expect(reference.results, verify::Normalization::kTolerance);
    }
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }

  void poison(Stream stream) override {
    output_.poison(stream);
    if (sums_) sums_->poison(stream);
  }

  std::optional<std::string> find_mismatch(Stream stream) override {
    if (const auto fault = sums_ ? sums_->find_mismatch(stream) : std::nullopt) return "of the residual, " + *fault;
    return output_.find_mismatch(stream);
  }

  uint64_t output_digest() const override { return output_.digest() + (sums_ ? sums_->digest() : 0); }

 private:
  void make_calls(const NormSpec& spec, const verify::Normalization& inputs, int copies) {
    const gemmsmith_quantize_args rows = output_.arguments();
    gemmsmith_norm_args args = {};
    args.m = rows.m;
    args.weight = inputs.weight.data;
    args.out = rows.out;
    args.scales = rows.scales;
    args.tensor_scale = rows.tensor_scale;
    args.x_stride = inputs.x.row_stride;
    args.out_stride = rows.out_stride;
    args.scale_stride = rows.scale_stride;
    if (sums_) {
      args.residual = inputs.residual.data;
      args.residual_stride = inputs.residual.row_stride;
      args.residual_out = sums_->array().data;
      args.residual_out_stride = sums_->array().row_stride;
    }
    for (const std::byte* copy : verifier_.copies(inputs.x.data, verify::bytes_of(inputs.x), copies)) {
      args.x = copy;
      operands_.push_back(norm_operands(spec, args));
    }
  }

  verify::Verifier verifier_;
  QuantizedOutput output_;
  std::optional<verify::CheckedOutput> sums_;
  std::vector<NormArgs> operands_;
};

}  // namespace

std::unique_ptr<Fixture> NormProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return std::make_unique<NormFixture>(spec_, device, request);
}

}  // namespace gs
