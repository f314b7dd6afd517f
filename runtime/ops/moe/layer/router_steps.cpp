#include "runtime/ops/moe/layer/router_steps.h"

#include "runtime/ops/gemm/host/host_gemm.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/gemm/unaligned/unaligned_kernel.h"
#include "runtime/ops/moe/steps/small_kernels.h"

namespace gs {
namespace {

// Each cluster reads all the weights, and all but a warp's first pass come after the wait.
constexpr int64_t kMostTokensInOneLaunch = 128;
constexpr int kMostPasses = 2;

GemmSpec router_product_spec(const MoeSpec& spec) {
  const Format half = spec.activations();
  return {.n = spec.logit_count(),
          .k = spec.hidden(),
          .weights = half,
          .activations = half,
          .output = spec.router.logit_format,
          .bias = Bias::kChannel,
          .bias_format = half,
          .batch_invariant = true};
}

}  // namespace

RouterSteps::RouterSteps(const MoeSpec& spec, const Target& target)
    : spec_(spec), device_(target.device), route_(target.catalog.find("moe_route")) {
  if (!spec.router.has_product) return;
  product_spec_ = router_product_spec(spec);
  Tactics products = (device_.is_host() ? host_gemm_tactics : unaligned_tactics)(product_spec_, target);
  if (!products.empty()) product_ = std::move(products.front());
  constexpr int64_t kWidest = 1 << 16;
  if (spec.first.dense.batch_invariant || spec.hidden() % 8 != 0 || spec.hidden() > kWidest) return;
  if (shape().passes() <= kMostPasses) route_hidden_ = target.catalog.find("moe_route_hidden");
}

void RouterSteps::load_product_kernels(Device& device) const {
  if (product_) product_->prepare(device, 1, 1);
  if (route_hidden_ != nullptr) device.load(*route_hidden_);
}

Verdict RouterSteps::list_steps(const Call& call, RouteArgs route, Steps& steps) const {
  if (spec_.router.has_product) {
    const Size bytes = Size(call.m) * spec_.logit_count() * (bits_of(spec_.router.logit_format) / 8);
    void* logits = workspace_at<void>(call.workspace, steps.reserve(bytes));
    if (takes_one_launch(call)) {
      list_one_launch(call, route, steps);
      return Verdict::accept();
    }
    if (const Verdict verdict = list_product(call, logits, steps); !verdict) return verdict;
    route.logits = logits;
  }
  steps.launch_or_compute(device_, route_launch(route_, call.m, spec_.traffic().total, device_), costs_nothing,
                          [&] { return route; });
  return Verdict::accept();
}

RouteHiddenShape RouterSteps::shape() const {
  return {static_cast<int32_t>(spec_.logit_count()), static_cast<int32_t>(spec_.hidden())};
}

bool RouterSteps::takes_one_launch(const Call& call) const {
  if (route_hidden_ == nullptr || call.m > kMostTokensInOneLaunch) return false;
  const auto* given = call.operands_as<MoeOperands>();
  if (given == nullptr) return true;
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(given->x) | reinterpret_cast<uintptr_t>(given->router_weights);
  return addresses % 16 == 0 && given->x_stride % 8 == 0;
}

void RouterSteps::list_one_launch(const Call& call, const RouteArgs& route, Steps& steps) const {
  const Launch launch = {.kernel = route_hidden_,
                         .grid = {round_up(call.m, RouteHiddenShape::kBlocks)},
                         .block = {RouteHiddenShape::kThreads},
                         .cluster = {RouteHiddenShape::kBlocks},
                         .shared_bytes = shape().shared_bytes()};
  steps.launch(launch, costs_nothing, [&] {
    const MoeOperands& given = *call.operands_as<MoeOperands>();
    return RouteHiddenArgs{.route = route,
                           .shape = shape(),
                           .x = static_cast<const uint16_t*>(given.x),
                           .x_stride = given.x_stride,
                           .weights = static_cast<const uint16_t*>(given.router_weights),
                           .bias = static_cast<const uint16_t*>(given.logit_bias),
                           .format = spec_.activations(),
                           .constant_weights = spec_.first.dense.constant_weights};
  });
}

Verdict RouterSteps::list_product(const Call& call, void* logits, Steps& steps) const {
  if (!product_) return Verdict::refuse("the registry has no unaligned kernel for the router's product");
  Call product_call = call;
  GemmOperands operands = {};
  if (const auto* given = call.operands_as<MoeOperands>()) {
    const auto rows = [&](const void* data, int64_t stride) {
      Matrix matrix = {};
      matrix.data = data;
      matrix.row_stride = stride;
      matrix.format = spec_.activations();
      matrix.layout = Layout::kPlain;
      return matrix;
    };
    operands.m = call.m;
    operands.n = product_spec_.n;
    operands.k = product_spec_.k;
    operands.batch = 1;
    operands.x = rows(given->x, given->x_stride);
    operands.weights = rows(given->router_weights, operands.k);
    operands.epilogue = bare_epilogue(product_spec_);
    operands.epilogue.out = logits;
    operands.epilogue.out_stride = operands.n;
    operands.epilogue.bias = given->logit_bias;
    operands.epilogue.bias_channel_stride = 1;
    product_call.operands = &operands;
  }
  return product_->list_steps(product_call, steps);
}

}  // namespace gs
