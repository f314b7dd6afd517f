#include <vector>

#include "kernels/verify/range.h"
#include "runtime/ops/quantize/quantized_output.h"

namespace gs {
namespace {

// Exact data lie on E2M1's and E4M3's ties, and one row in eight is all zeros. Only under a given scale, a power of
// two, does that leave a single right answer; a computed scale is rounded, so its codes get a range too.
class QuantizeFixture final : public Fixture {
 public:
  QuantizeFixture(const QuantizeSpec& spec, Device& device, const FixtureRequest& request)
      : verifier_(device, request), output_(verifier_, spec, request) {
    const bool is_exact = request.kind == FixtureKind::kExact;
    const verify::Number input = verify::number_of(spec.input);
    const std::vector<double> ties = {0.25, -0.75,  1.25,    -1.75, 2.5,   -3.5, 5,    -6,
                                      6,    1.0625, -1.1875, 0,     -0.25, 0.75, -2.5, 3.5};
    const verify::Array x =
        verifier_.filled({.number = input, .rows = request.m, .columns = spec.k, .pad_rows = is_exact},
                         is_exact ? choice_of(input, ties, 0) : verify::bell(1));
    gemmsmith_quantize_args args = output_.arguments();
    args.x_stride = x.row_stride;
    for (const std::byte* copy : verifier_.copies(x.data, verify::bytes_of(x), request.copies)) {
      args.x = copy;
      operands_.push_back(quantize_operands(spec, args));
    }
    if (request.kind != FixtureKind::kTiming) output_.expect(x, is_exact ? 0 : verify::kEpilogueRounding);
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }
  void poison(Stream stream) override { output_.poison(stream); }
  std::optional<std::string> find_mismatch(Stream stream) override { return output_.find_mismatch(stream); }
  uint64_t output_digest() const override { return output_.digest(); }

 private:
  verify::Verifier verifier_;
  QuantizedOutput output_;
  std::vector<QuantizeOperands> operands_;
};

}  // namespace

std::unique_ptr<Fixture> QuantizeProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return std::make_unique<QuantizeFixture>(spec_, device, request);
}

}  // namespace gs
