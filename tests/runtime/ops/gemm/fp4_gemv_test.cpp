// Batched NVFP4 matrix times NVFP4 vector, on data built to show a lost tail of K or a read into the next batch.
#include <algorithm>
#include <map>
#include <random>

#include "runtime/device/cuda_device.h"
#include "runtime/device/open.h"
#include "runtime/ops/gemm/problem.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "tests/support/devices.h"

namespace gs::test {
namespace {

constexpr uint8_t kTwoOnes = 0x22;
constexpr uint8_t kScaleOfOne = 0x38;
constexpr uint8_t kNanScale = 0x7F;
constexpr int64_t kRaggedRows = 37;

// Batch after batch, with linear scales.
struct Fp4Values {
  std::vector<uint8_t> codes;
  std::vector<uint8_t> scales;

  Fp4Values(int64_t count, uint8_t byte) : codes(count / 2, byte), scales(count / 16, kScaleOfOne) {}

  void fill(int64_t first, int64_t count, uint8_t byte, uint8_t scale) {
    std::fill_n(codes.begin() + first / 2, count / 2, byte);
    std::fill_n(scales.begin() + first / 16, count / 16, scale);
  }

  void randomize(std::mt19937& random) {
    for (uint8_t& byte : codes) byte = static_cast<uint8_t>(random());
    for (uint8_t& scale : scales) scale = static_cast<uint8_t>(random() % kNanScale);
  }
};

struct Fp4Case {
  int64_t k;
  int64_t batch;
  Fp4Values weights = {batch * kRaggedRows * k, kTwoOnes};
  Fp4Values x = {batch * k, kTwoOnes};
  float alpha = 1;
  float beta = 0;  // of an output that starts as 3, and is also the bias

  std::map<std::string, std::vector<float>> results_by_tactic(Device& device) const {
    const GemmProblem problem({.n = kRaggedRows,
                               .k = k,
                               .batch = batch,
                               .weights = Format::kNvfp4,
                               .activations = Format::kNvfp4,
                               .output = Format::kFp32,
                               .bias = Bias::kElement,
                               .bias_format = Format::kFp32});
    const std::array inputs = {DeviceVector(device, x.codes), DeviceVector(device, x.scales),
                               DeviceVector(device, weights.codes), DeviceVector(device, weights.scales)};
    const DeviceVector<float> scalars(device, {alpha, beta});
    const std::vector<float> threes(batch * kRaggedRows, 3);
    const DeviceVector out(device, threes);
    constexpr int64_t kWorkspaceBytes = 1 << 18;
    const Memory workspace = device.allocate(kWorkspaceBytes);

    gemmsmith_gemm_args args = {};
    args.m = 1;
    args.x = inputs[0].data();
    args.x_scales = inputs[1].data();
    args.weights = inputs[2].data();
    args.weight_scales = inputs[3].data();
    args.bias = args.out = out.data();
    args.alpha = scalars.data();
    args.beta = scalars.data() + 1;
    const GemmOperands operands = gemm_operands(problem.spec(), args);
    const Call call = {1, &operands, workspace.get(), kWorkspaceBytes};

    std::optional<ContextScope> context;  // a tactic expects its caller to have bound it
    if (const CudaDevice* cuda = as_cuda(device)) context.emplace(cuda->api(), cuda->context());
    std::map<std::string, std::vector<float>> results;
    for (const auto& tactic : problem.tactics({device.description(), device.catalog()})) {
      ApprovedPlan approved;
      if (!admit(*tactic, call, device.description(), approved)) continue;
      tactic->prepare(device, 1, 1);
      device.upload(out.data(), threes.data(), std::ssize(threes) * sizeof(float), nullptr);
      tactic->execute(call, approved, device);
      results[tactic->name()] = out.read();
    }
    const auto is_gemv = [](const auto& result) { return result.first.starts_with("fp4_gemv"); };
    REQUIRE((device.description().is_host() ? !results.empty() : std::ranges::any_of(results, is_gemv)));
    return results;
  }

  void check_all_are(Device& device, float expected) const {
    for (const auto& [tactic, out] : results_by_tactic(device)) {
      INFO(tactic << " at K=" << k << ", batch " << batch);
      CHECK(out == std::vector<float>(out.size(), expected));
    }
  }
};

constexpr std::array<int64_t, 9> kTelltaleDepths = {16, 32, 64, 1040, 1056, 1152, 1280, 2176, 2304};

}  // namespace

GS_TEST_ON_BOTH_DEVICES(fp4_tails, "the FP4 GEMV counts all of K, with alpha and beta", "[gemv]") {
  const auto opened = open_device({.name = device});
  for (const int64_t k : kTelltaleDepths) {
    for (const int64_t batch : {1, 2, 8}) {
      Fp4Case{.k = k, .batch = batch, .alpha = 0.5, .beta = -2}.check_all_are(*opened, static_cast<float>(k) / 2 - 6);

      Fp4Case last_block_only = {.k = k, .batch = batch, .weights = {batch * kRaggedRows * k, 0}};
      for (int64_t row = 1; row <= batch * kRaggedRows; ++row) {
        last_block_only.weights.fill(row * k - 16, 16, kTwoOnes, kScaleOfOne);
      }
      last_block_only.check_all_are(*opened, 16);
    }
  }
}

GS_TEST_ON_BOTH_DEVICES(fp4_extremes, "the FP4 GEMV sums the largest and smallest scales in FP32", "[gemv]") {
  const auto opened = open_device({.name = device});
  for (const auto& [code, scale] : {std::pair<uint8_t, float>{0x7E, 448}, {0x01, 0x1p-9F}}) {
    Fp4Case extreme = {.k = 2048, .batch = 1};
    extreme.weights.fill(0, kRaggedRows * extreme.k, 0xFF, code);
    extreme.x.fill(0, extreme.k, 0x77, code);
    extreme.check_all_are(*opened, -36 * 2048 * scale * scale);
  }
}

GS_TEST_ON_BOTH_DEVICES(fp4_poison, "poison in one batch of the FP4 GEMV leaves the others' bits alone", "[gemv]") {
  const auto opened = open_device({.name = device});
  std::mt19937 random(3);
  for (const int64_t k : kTelltaleDepths) {
    for (const auto& [batch, poisoned] : {std::pair{2, 0}, {2, 1}, {8, 3}}) {
      Fp4Case gemv = {.k = k, .batch = batch};
      gemv.weights.randomize(random);
      gemv.x.randomize(random);
      const auto clean = gemv.results_by_tactic(*opened);
      gemv.weights.fill(poisoned * kRaggedRows * k, kRaggedRows * k, 0xFF, kNanScale);
      gemv.x.fill(poisoned * k, k, 0xFF, kNanScale);
      for (auto& [tactic, out] : gemv.results_by_tactic(*opened)) {
        INFO(tactic << " at K=" << k << ", batch " << poisoned << " of " << batch);
        const int64_t first = poisoned * kRaggedRows;
        CHECK(std::all_of(&out[first], &out[first] + kRaggedRows, [](float value) { return std::isnan(value); }));
        std::copy_n(&clean.at(tactic)[first], kRaggedRows, &out[first]);
        CHECK(out == clean.at(tactic));
      }
    }
  }
}

}  // namespace gs::test
