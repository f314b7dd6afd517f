// The exact pass has counts on the device, empty experts, a crowded one, rows to spare and a map for the bias. The
// random pass has counts on the host.
#include <algorithm>
#include <numeric>

#include "runtime/ops/gemm/fixture.h"
#include "runtime/ops/moe/reference/fixtures.h"
#include "runtime/ops/moe/reference/test_experts.h"
#include "runtime/ops/moe/spec/operands.h"
#include "runtime/verify/checked_output.h"
#include "runtime/verify/operand_data.h"

namespace gs {
namespace {

std::vector<int32_t> grouped_test_counts(const Traffic& traffic, const FixtureRequest& request) {
  if (request.kind != FixtureKind::kExact) return traffic.counts(traffic.draw(request.m, request.seed));
  std::vector<int32_t> ids = traffic.draw(request.m - std::min<int64_t>(request.m / 8, 3), request.seed);
  for (int32_t& id : ids) id = id % 3 == 0 ? static_cast<int32_t>(traffic.experts * 2 / 3) : id;
  return traffic.counts(ids);
}

int64_t sum_of_counts(const std::vector<int32_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

class GroupedFixture final : public Fixture {
 public:
  GroupedFixture(const GroupedSpec& spec, Device& device, const FixtureRequest& request)
      : spec_(spec),
        request_(request),
        counts_(grouped_test_counts(spec.traffic, request)),
        verifier_(device, request),
        output_(verifier_, {.number = verify::number_of(spec.dense.output),
                            .rows = sum_of_counts(counts_),
                            .columns = spec.out_channels(),
                            .pad_rows = is_exact()}),
        status_(verifier_) {
    const std::vector<ExpertCopy> copies = make_matrices();
    make_factors();
    if (varies_by_token(spec.dense.bias)) make_bias_by_row();
    make_calls(copies);
    if (request.kind != FixtureKind::kTiming) {
      set_expert_rows(verifier_, counts_, product_);
      product_.sum_tolerance =
          is_exact() ? 0 : verify::sum_tolerance(spec.dense.k, spec.dense.weights, spec.dense.activations);
      product_.expected = output_.expected();
      verifier_.compute(product_);
    }
    device.synchronize(request.stream);
  }

  const void* operands(int copy) const override { return &operands_.at(copy); }
  uint64_t output_digest() const override { return output_.digest(); }

  void poison(Stream stream) override {
    output_.poison(stream);
    status_.clear(stream);
  }

  std::optional<std::string> find_mismatch(Stream stream) override {
    const auto mismatch = output_.find_mismatch(stream);
    return mismatch ? mismatch : status_.find_mismatch(0, stream);
  }

 private:
  bool is_exact() const { return request_.kind == FixtureKind::kExact; }
  int64_t x_row_count() const {
    const int64_t rows_per_token = request_.kind == FixtureKind::kTiming ? 8 : 2;
    return spec_.gather ? request_.m / rows_per_token + 1 : request_.m;
  }
  int64_t bias_row_count() const { return is_exact() ? request_.m + 3 : request_.m; }

  const int32_t* make_row_map(int64_t count) {
    std::vector<int32_t> rows(request_.m);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = static_cast<int32_t>(verify::mix(request_.seed + count, i) % count);
    return uploaded(verifier_, rows);
  }

  std::vector<ExpertCopy> make_matrices() {
    const verify::OperandData x = verify::make_operand(verifier_, {.kind = request_.kind,
                                                                   .format = spec_.dense.activations,
                                                                   .rows = x_row_count(),
                                                                   .k = spec_.dense.k,
                                                                   .pad_values = is_exact(),
                                                                   .pad_scales = is_exact(),
                                                                   .scale_layout = spec_.dense.x_scale_layout});
    TestExperts experts =
        make_test_experts(verifier_, spec_, request_, {telling_magnitude(spec_.dense), x.global_scale, is_exact()});
    product_ = experts.product;
    product_.x = x.operand;
    product_.x.values.batch_stride = product_.x.scales.batch_stride = 0;
    if (spec_.gather) product_.x.row_map = make_row_map(x_row_count());
    return std::move(experts.copies);
  }

  void make_factors() {
    const GemmSpec& dense = spec_.dense;
    const bool is_narrow = dense.output == Format::kFp8;
    if (is_exact() || is_narrow)
      product_.out_scale = make_expert_factors(verifier_, request_.kind, dense.batch, is_narrow ? 8 : 1);
    if (!is_exact()) return;
    if (!has_epilogue_scales(dense.weights)) {
      product_.channel_scales = verify::make_factors(verifier_, request_.kind, dense.batch, dense.n, 1);
      product_.channel_scales.row_stride = 0;
    }
    if (!has_epilogue_scales(dense.activations)) {
      product_.token_scales = {.data = verify::make_factors(verifier_, request_.kind, 1, x_row_count(), 1).data,
                               .row_stride = 1};
    }
  }

  void make_bias_by_row() {
    const bool per_element = spec_.dense.bias == Bias::kElement;
    product_.bias = verify::make_terms(verifier_, request_.kind,
                                       {.number = verify::number_of(spec_.dense.bias_format),
                                        .rows = bias_row_count(),
                                        .columns = per_element ? spec_.dense.n : 1,
                                        .pad_rows = is_exact() && per_element},
                                       telling_magnitude(spec_.dense) / 2);
    product_.bias.batch_stride = 0;
    product_.bias.column_stride = per_element ? 1 : 0;
    product_.beta = {.data = verify::make_factors(verifier_, request_.kind, 1, 1, 1).data};
    if (is_exact()) product_.bias_row_map = make_row_map(bias_row_count());
  }

  gemmsmith_gemm_args dense_arguments(const ExpertCopy& copy) const {
    gemmsmith_gemm_args args = gemm_arguments_of(product_, spec_.dense);
    args.m = request_.m;
    args.out = output_.array().data;
    args.out_stride = output_.array().row_stride;
    args.weights = copy.weights;
    args.weight_scales = copy.scales;
    args.weight_zeros = copy.zeros;
    return args;
  }

  void make_calls(const std::vector<ExpertCopy>& copies) {
    gemmsmith_grouped_args args = {};
    args.x_rows = product_.x.row_map;
    args.x_row_count = spec_.gather ? x_row_count() : 0;
    args.bias_rows = product_.bias_row_map;
    args.bias_row_count = args.bias_rows != nullptr ? bias_row_count() : 0;
    args.gate_scales = floats_of(product_.gate_alpha);
    args.status = status_.word();
    if (request_.kind == FixtureKind::kRandom) args.host_counts = counts_.data();
    if (is_exact()) args.counts = uploaded(verifier_, counts_);
    for (const ExpertCopy& copy : copies) {
      if (request_.kind == FixtureKind::kTiming) {
        const Traffic& traffic = spec_.traffic;
        args.counts =
            uploaded(verifier_, traffic.counts(traffic.draw_typical(request_.m, request_.seed + operands_.size())));
      }
      operands_.push_back(grouped_operands(spec_, args, dense_arguments(copy)));
    }
  }

  GroupedSpec spec_;
  FixtureRequest request_;
  std::vector<int32_t> counts_;
  verify::Verifier verifier_;
  verify::CheckedOutput output_;
  CheckedStatus status_;
  verify::Product product_;
  std::vector<GroupedOperands> operands_;
};

}  // namespace

std::unique_ptr<Fixture> make_grouped_fixture(const GroupedSpec& spec, Device& device, const FixtureRequest& request) {
  return std::make_unique<GroupedFixture>(spec, device, request);
}

}  // namespace gs
