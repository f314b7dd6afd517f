// The list of steps, as the real tactics of a described H100 use it.
#include "runtime/tactic/steps.h"

#include <cmath>

#include "runtime/device/catalog.h"
#include "runtime/tactic/problem.h"
#include "tests/support/serving.h"

namespace gs::test {
namespace {

struct DescribedH100 {
  DeviceDescription device = described_device("h100");
  Catalog catalog = {device, {}};

  Target target() const { return {device, catalog}; }
};

bool is_stream_k(const Tactic& tactic) {
  return std::ranges::any_of(tactic.kernels(), [](const Kernel* kernel) { return kernel->family == "clear_counters"; });
}

}  // namespace

TEST_CASE("Stream-K says when the caller's workspace, and not a limit, keeps it from sharing tiles", "[steps]") {
  DescribedH100 h100;
  const auto problem = make_problem(fields_of("n=4096 k=4096"));
  const Tactics tactics = problem->tactics(h100.target());
  const auto found = std::ranges::find_if(tactics, [](const auto& tactic) { return is_stream_k(*tactic); });
  REQUIRE(found != tactics.end());
  const auto plan_with = [&](int64_t workspace_bytes) {
    ApprovedPlan approved;
    REQUIRE(admit(**found, {.m = 1100, .workspace_bytes = workspace_bytes}, h100.device, approved));
    return approved;
  };

  const ApprovedPlan full = plan_with(Size::kOverflow - 1);
  CHECK(full.launches().size() == 2);
  CHECK(plan_with(full.workspace_bytes()).shortfall());

  const ApprovedPlan lacking = plan_with(full.workspace_bytes() - 1);
  CHECK(lacking.launches().size() == 1);
  CHECK(lacking.workspace_bytes() == 0);
  CHECK_THAT(lacking.shortfall().reason(), contains(std::to_string(full.workspace_bytes())));

  h100.device.limits.workspace_bytes = full.workspace_bytes() - 1;
  CHECK(plan_with(0).shortfall());
}

TEST_CASE("an elastic tile wins a near tie only in a bucket whose every M counts", "[steps]") {
  const DescribedH100 h100;
  const auto problem = make_problem(fields_of("n=28672 k=4096"));
  const auto rigid = problem->tactic_named(h100.target(), "gemm_bf16_m128_n256_k64_trans_tma_persistent_cx2");
  const auto elastic = problem->tactic_named(h100.target(), "gemm_bf16_m128_n256_k64_trans_tma_min80_persistent_cx2");
  const auto lead = [&](MRange bucket) { return rigid->handicap(bucket) - elastic->handicap(bucket); };
  CHECK(lead({1025, 2048}) == Approx(0.025));
  CHECK(lead({2048, 2048}) == 0);
  CHECK(lead({257, 2048}) == 0);
}

TEST_CASE("conversions add their launches, workspace and time to those of the product between them", "[steps]") {
  const DescribedH100 h100;
  const auto direct = make_problem(fields_of("n=512 k=1024 weights=nvfp4 output=fp32"));
  const auto converted = make_problem(fields_of("n=512 k=1024 weights=nvfp4 activations=nvfp4 output=nvfp4"));
  constexpr int64_t kM = 300;
  int compared = 0;
  for (const auto& product : direct->tactics(h100.target())) {
    Plan alone;
    if (product->tier() != Tier::kNative || !product->plan(planning_call(kM, h100.device), alone)) continue;
    CAPTURE(product->name());
    const auto whole = converted->tactic_named(h100.target(), product->name() + "_widened_quantized");
    Plan plan;
    REQUIRE(whole->plan(planning_call(kM, h100.device), plan));
    REQUIRE(plan.launches().size() == alone.launches().size() + 2);
    CHECK(plan.launches().front().kernel->family == "widen");
    CHECK(plan.launches().back().kernel->family == "quantize");
    CHECK(plan.workspace_bytes() == alone.workspace_bytes() + kM * 1024 * 2 + kM * 512 * 4);
    CHECK(whole->estimate_us(kM) > product->estimate_us(kM));
    if (++compared == 5) break;
  }
  CHECK(compared == 5);
}

TEST_CASE("a tactic has a finite estimate exactly where it has a plan", "[steps]") {
  const DescribedH100 h100;
  for (const Fields& fields : one_of_each_operation()) {
    const auto problem = make_problem(fields);
    for (const auto& tactic : problem->tactics(h100.target())) {
      for (const int64_t m : {1, 700}) {
        CAPTURE(fields.describe(), tactic->name(), m);
        Plan plan;
        const bool is_planned = static_cast<bool>(tactic->plan(planning_call(m, h100.device), plan));
        REQUIRE(std::isfinite(tactic->estimate_us(m)) == is_planned);
      }
    }
  }
}

}  // namespace gs::test
