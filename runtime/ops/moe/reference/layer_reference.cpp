#include "runtime/ops/moe/reference/layer_reference.h"

#include <algorithm>
#include <numeric>

#include "kernels/verify/experts.h"
#include "runtime/ops/moe/reference/test_experts.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

// With exact data the first product's sums are exact, but scales that are no powers of two still round in FP32.
constexpr double kExactSumTolerance = 0x1p-18;

// A run of tokens through the whole layer.
class ReferenceRun {
 public:
  ReferenceRun(Device& device, const LayerReference& layer, int64_t first_token, int64_t tokens)
      : layer_(layer),
        spec_(layer.spec),
        traffic_(layer.spec.traffic()),
        scratch_(device, layer.request),
        first_token_(first_token),
        tokens_(tokens) {}

  void compute() {
    sort();
    const verify::Requantization h = requantize(
        spec_.second.dense,
        {.number = verify::number_of(spec_.first.dense.output), .rows = rows_, .columns = spec_.intermediate()},
        first_product());
    verify::Product product = layer_.second;
    product.sum_tolerance = tolerance(spec_.second.dense);
    const verify::Expected* rows = multiply(product, float_rows(h.centres, h.values));
    product.bias = {};
    product.sum_tolerance = 1;
    const verify::Expected* noise = multiply(product, float_rows(h.spreads, h.values));

    if (spec_.weight_on_input) std::ranges::fill(weights_, 1.0F);
    const verify::WeightedSum sum = {rows,
                                     noise,
                                     uploaded(scratch_, row_of_slot_),
                                     uploaded(scratch_, weights_),
                                     tokens_,
                                     traffic_.top_k,
                                     spec_.hidden(),
                                     expert_number(),
                                     layer_.expected + first_token_ * spec_.hidden()};
    scratch_.run(verify::ExpertsJob{true, {}, sum}, "verify_moe");
    scratch_.device().synchronize(scratch_.stream());
  }

 private:
  bool is_exact() const { return layer_.request.kind == FixtureKind::kExact; }
  // Only a BF16 layer may round an expert's result before the sum.
  verify::Number expert_number() const {
    return spec_.activations() == Format::kBf16 ? verify::Number::kBf16 : verify::Number::kFp32;
  }
  static double tolerance(const GemmSpec& spec) {
    return verify::sum_tolerance(spec.k, spec.weights, spec.activations);
  }

  template <class Value>
  Value* take(int64_t count) {
    return reinterpret_cast<Value*>(scratch_.take(Size(count) * sizeof(Value)));
  }

  static verify::Array float_rows(float* data, const verify::Array& shape) {
    return {
        .data = data, .rows = shape.rows, .columns = shape.columns, .row_stride = shape.columns, .column_stride = 1};
  }

  void sort() {
    const int64_t first_slot = first_token_ * traffic_.top_k;
    const std::span ids = std::span(layer_.routing.ids).subspan(first_slot, tokens_ * traffic_.top_k);
    weights_.assign(layer_.routing.weights.begin() + first_slot,
                    layer_.routing.weights.begin() + first_slot + std::ssize(ids));
    counts_ = traffic_.counts(ids);
    std::vector<int32_t> next(counts_.size());
    std::exclusive_scan(counts_.begin(), counts_.end(), next.begin(), 0);
    rows_ = next.back() + counts_.back();
    token_of_row_.resize(rows_);
    for (size_t slot = 0; slot < ids.size(); ++slot) {
      const int64_t expert = ids[slot] - traffic_.first_expert();
      row_of_slot_.push_back(expert >= 0 && expert < traffic_.experts ? next[expert]++ : -1);
      if (row_of_slot_.back() >= 0) token_of_row_[row_of_slot_.back()] = static_cast<int32_t>(slot / traffic_.top_k);
    }
  }

  // The input of `product`: from `ranges`, or without them from `values` themselves.
  verify::Requantization requantize(const GemmSpec& product, const verify::Array& values,
                                    const verify::Expected* ranges) {
    constexpr int64_t kRun = 8;
    const int64_t scaled_group = product.activations == Format::kFp8Block ? 128 : values.columns;
    const verify::Requantization job = {
        .values = values,
        .ranges = ranges,
        .group = spec_.quantizes() ? scaled_group : kRun,
        .is_quantized = spec_.quantizes(),
        .code = verify::number_of(product.activations),
        .follows_rounding = is_exact() || ranges == nullptr,
        .centres = take<float>(values.rows * values.columns),
        .spreads = ranges != nullptr ? take<float>(values.rows * values.columns) : nullptr};
    scratch_.run(verify::ExpertsJob{false, job, {}}, "verify_moe");
    return job;
  }

  const verify::Expected* multiply(verify::Product product, const verify::Array& x) {
    product.x.values = x;
    set_expert_rows(scratch_, counts_, product);
    product.expected = take<verify::Expected>(rows_ * (product.gated() ? product.n / 2 : product.n));
    scratch_.compute(product);
    return product.expected;
  }

  const verify::Expected* first_product() {
    verify::Array x = layer_.x;
    x.data = static_cast<uint16_t*>(x.data) + first_token_ * x.row_stride;
    x.rows = tokens_;
    x.batch_stride = 0;
    if (spec_.quantizes()) x = float_rows(requantize(spec_.first.dense, x, nullptr).centres, x);
    verify::Product product = layer_.first;
    product.x.row_map = uploaded(scratch_, token_of_row_);
    product.sum_tolerance = is_exact() ? kExactSumTolerance : tolerance(spec_.first.dense);
    if (spec_.weight_on_input) product.token_scales = {.data = uploaded(scratch_, weights_), .row_stride = 1};
    return multiply(product, x);
  }

  const LayerReference& layer_;
  const MoeSpec& spec_;
  const Traffic& traffic_;
  verify::Verifier scratch_;
  int64_t first_token_;
  int64_t tokens_;
  int64_t rows_ = 0;
  std::vector<float> weights_;
  std::vector<int32_t> counts_;
  std::vector<int32_t> row_of_slot_;
  std::vector<int32_t> token_of_row_;
};

}  // namespace

void compute_layer_reference(Device& device, const LayerReference& layer) {
  constexpr int64_t kRunValues = int64_t{1} << 28;  // of 16 bytes each
  const MoeSpec& spec = layer.spec;
  const int64_t run = std::max<int64_t>(1, kRunValues / (spec.traffic().top_k * (spec.hidden() + spec.intermediate())));
  for (int64_t first = 0; first < layer.request.m; first += run) {
    ReferenceRun(device, layer, first, std::min(run, layer.request.m - first)).compute();
  }
}

}  // namespace gs
