#include <optional>
#include <utility>
#include <vector>

#include "kernels/verify/quantization.h"
#include "runtime/ops/quantize/problem.h"
#include "runtime/verify/checked_output.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

// Exact data lie on E2M1's and E4M3's ties, and one row in eight is all zeros. Only under a given scale, a power of
// two, does that leave a single right answer; a computed scale is rounded, so its codes get a range too.
class QuantizeFixture final : public Fixture {
 public:
  QuantizeFixture(const QuantizeSpec& spec, Device& device, const FixtureRequest& request)
      : spec_(spec),
        is_exact_(request.kind == FixtureKind::kExact),
        verifier_(device, request),
        codes_(verifier_, shape_of(spec.output, request.m), spec.scale_layout) {
    const verify::Number input = verify::number_of(spec.input);
    const std::vector<double> ties = {0.25, -0.75,  1.25,    -1.75, 2.5,   -3.5, 5,    -6,
                                      6,    1.0625, -1.1875, 0,     -0.25, 0.75, -2.5, 3.5};
    x_ = verifier_.filled(shape_of(spec.input, request.m), is_exact_ ? choice_of(input, ties, 0) : verify::bell(1));
    make_scales(request.kind);
    make_calls(request.copies);
    if (request.kind != FixtureKind::kTiming) compute_reference();
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }

  void poison(Stream stream) override {
    codes_.poison(stream);
    if (computed_scales_) computed_scales_->poison(stream);
  }

  std::optional<std::string> find_mismatch(Stream stream) override {
    if (const auto fault = computed_scales_ ? computed_scales_->find_mismatch(stream) : std::nullopt) {
      return "of the FP32 scales, " + *fault;
    }
    return codes_.find_mismatch(stream);
  }

  uint64_t output_digest() const override {
    return codes_.digest() + (computed_scales_ ? computed_scales_->digest() : 0);
  }

 private:
  using Step = verify::Quantization::Step;

  verify::ArrayShape shape_of(Format format, int64_t m) const {
    return {.number = verify::number_of(format), .rows = m, .columns = spec_.k, .pad_rows = is_exact_};
  }
  bool has_blocks() const { return spec_.output == Format::kFp8Block; }
  int64_t group() const { return has_blocks() ? 128 : spec_.k; }
  double largest_code() const { return spec_.output == Format::kNvfp4 ? 448 * 6 : 448; }

  // A given scale is small enough for some values to saturate.
  void make_scales(FixtureKind kind) {
    if (spec_.has_tensor_scale() && !spec_.dynamic) {
      given_scale_ = {.data =
                          verify::make_factors(verifier_, kind, 1, 1, is_exact_ ? 0x1p-6 : 2 / largest_code()).data};
      return;
    }
    computed_scales_.emplace(verifier_, verify::ArrayShape{.rows = ceil_div(spec_.k, group()),
                                                           .columns = spec_.dynamic ? 1 : x_.rows,
                                                           .pad_rows = is_exact_});
  }

  void make_calls(int copies) {
    void* fp32_scales = computed_scales_ ? computed_scales_->array().data : given_scale_.data;
    gemmsmith_quantize_args args = {};
    args.m = x_.rows;
    args.x_stride = x_.row_stride;
    args.out = codes_.array().data;
    args.out_stride = codes_.array().row_stride;
    args.scales = spec_.has_tensor_scale() ? codes_.scales().data : fp32_scales;
    args.tensor_scale = spec_.has_tensor_scale() ? static_cast<float*>(fp32_scales) : nullptr;
    args.scale_stride = has_blocks() ? computed_scales_->array().row_stride : 0;
    for (const std::byte* copy : verifier_.copies(x_.data, verify::bytes_of(x_), copies)) {
      args.x = copy;
      operands_.push_back(quantize_operands(spec_, args));
    }
  }

  void run(const verify::Quantization& job) { verifier_.run(job, "verify", {{"job", "quantization"}}); }

  static verify::Array transposed(verify::Array array) {
    std::swap(array.rows, array.columns);
    std::swap(array.row_stride, array.column_stride);
    return array;
  }

  // By row and group; a tensor's one scale repeats.
  verify::Array reference_scales() {
    const verify::Array groups = verifier_.array({.rows = x_.rows, .columns = ceil_div(spec_.k, group())});
    run({.step = Step::kScales, .values = x_, .group = group(), .scales = groups, .largest_code = largest_code()});
    if (!spec_.dynamic) return groups;
    const verify::Array one = {.data = verifier_.take(sizeof(float))};
    run({.step = Step::kScales, .values = transposed(groups), .group = x_.rows, .scales = one});
    return one;
  }

  void compute_reference() {
    const verify::Array scales = computed_scales_ ? reference_scales() : given_scale_;
    const double tolerance = is_exact_ && !computed_scales_ ? 0 : verify::kEpilogueRounding;
    run({.step = Step::kQuotients,
         .values = x_,
         .group = group(),
         .scales = scales,
         .tolerance = tolerance,
         .expected = codes_.expected()});
    if (!computed_scales_) return;
    run({.step = Step::kQuotients,
         .values = transposed(scales),
         .tolerance = tolerance,
         .expected = computed_scales_->expected()});
  }

  QuantizeSpec spec_;
  bool is_exact_;
  verify::Verifier verifier_;
  verify::CheckedOutput codes_;
  std::optional<verify::CheckedOutput> computed_scales_;
  verify::Array given_scale_;
  verify::Array x_;
  std::vector<QuantizeOperands> operands_;
};

}  // namespace

std::unique_ptr<Fixture> QuantizeProblem::fixture(Device& device, const FixtureRequest& request) const {
  check_m(request.m);
  return std::make_unique<QuantizeFixture>(spec_, device, request);
}

}  // namespace gs
