#include "runtime/ops/gemm/cublaslt/algorithm.h"
#include "runtime/ops/gemm/cublaslt/tactics.h"
#include "tests/support/serving.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

std::string library_refusal(const GemmSpec& spec, int64_t m = 16, const char* device = "h100") {
  const ResolvedDevice described({.name = device});
  Plan plan;
  const Tactics tactics = cublaslt_tactics(spec, {described.description(), described.catalog()});
  return tactics.at(0)->plan(planning_call(m, described.description()), plan).reason();
}

// Returns whether the tactic took the fixture's operands.
bool check_library_tactic(Tactic& tactic, Device& device, Fixture& fixture, int64_t m, int64_t workspace_bytes) {
  INFO(tactic.name() << " with " << workspace_bytes << " bytes of workspace");
  const Memory workspace = device.allocate(workspace_bytes);
  const Call call = {m, fixture.operands(0), workspace.get(), workspace_bytes};
  ApprovedPlan approved;
  if (!admit(tactic, call, device.description(), approved)) return false;
  device.fill(workspace.get(), 0xFF, workspace_bytes, nullptr);
  fixture.poison(nullptr);
  CHECK_NOTHROW((tactic.prepare(device, m, m), tactic.execute(call, approved, device)));
  CHECK_THAT(fixture.find_mismatch(nullptr).value_or(""), is_nothing());
  return true;
}

}  // namespace

TEST_CASE("cuBLASLt plans only what it computes as we define it", "[cublaslt]") {
  const GemmSpec bf16 = {.n = 256, .k = 640};
  const GemmSpec blocks = {.n = 256, .k = 640, .weights = Format::kFp8Block, .activations = Format::kFp8Block};
  CHECK(library_refusal(bf16).empty());
  CHECK(library_refusal({.n = 255, .k = 4095, .batch = 3, .bias = Bias::kElement}).empty());
  CHECK(library_refusal(blocks).empty());
  CHECK_THAT(library_refusal(blocks, 17), contains("multiples of 4"));
  CHECK_THAT(library_refusal(blocks, 16, "a100"), contains("capability 80"));
  CHECK_THAT(library_refusal(bf16, int64_t{1} << 31), contains("2147483648"));
  CHECK_THAT(library_refusal({.n = 256, .k = 0}), contains("K=0"));
  CHECK_THAT(library_refusal({.n = 256, .k = 640, .weights = Format::kNvfp4}), contains("4-bit"));
  CHECK_THAT(library_refusal({.n = 256, .k = 640, .bias = Bias::kToken}), contains("per token"));
  CHECK_THAT(library_refusal({.n = 256, .k = 640, .nonlinearity = Nonlinearity::kGelu}), contains("nonlinearity"));
  CHECK_THAT(library_refusal({.n = 256, .k = 640, .limit = 7}), contains("clamp"));
  CHECK_THAT(library_refusal({.n = 256, .k = 640, .batch_invariant = true}), contains("order of summation"));
}

TEST_CASE("an algorithm's name holds all of it, and nothing else parses", "[cublaslt]") {
  const cublaslt::AlgorithmName name = {{66, 23, 35, 4, 2, 0, 1, 0, 3}, true};
  CHECK(name.text() == "cublaslt_algo66_tile23_stages35_split4_reduce2_custom1_cluster3_workspace");
  CHECK(cublaslt::AlgorithmName::parse(name.text()) == name);
  for (const char* text : {"", "cublaslt", "cublaslt_algo", "cublaslt_algo-1", "cublaslt_algo1_tile2x", "gemv_tile8",
                           "cublaslt_tile2_algo1", "cublaslt_algo99999999999"}) {
    CHECK_FALSE(cublaslt::AlgorithmName::parse(text));
  }
  const ResolvedDevice h100({.name = "h100"});
  const Target target = {h100.description(), h100.catalog()};
  CHECK(cublaslt_tactic_named({.n = 8, .k = 8}, target, "cublaslt_algo21_split2_reduce2") != nullptr);
  CHECK(cublaslt_tactic_named({.n = 8, .k = 8}, target, "cublaslt_algo21_split2_reduce4") == nullptr);  // in BF16
}

TEST_CASE("every algorithm that cuBLASLt offers is right when restored from its name", "[cublaslt][gpu]") {
  GS_REQUIRE_GPU();
  const auto device = open_device({.name = "cuda:0", .pool_memory = true});
  const Target target = {device->description(), device->catalog()};
  for (const char* text :
       {"n=256 k=8192", "n=255 k=1023", "n=264 k=520 weights=fp16 bias=channel", "n=256 k=512 output=fp32 bias=element",
        "n=128 k=256 batch=3 bias=channel", "n=256 k=528 weights=fp8 bias=channel", "n=256 k=512 weights=fp8 batch=2",
        "n=272 k=528 weights=fp8_row bias=element", "n=256 k=640 weights=fp8_block", "n=256 k=512 weights=fp8_block",
        "n=272 k=592 weights=fp8_block output=fp32"}) {
    const auto problem = make_problem(fields_of(text));
    const auto heuristic = problem->tactic_named(target, "cublaslt_heuristic");
    for (const int64_t m : {1, 20, 131, 132}) {
      INFO(text << " m=" << m);
      Plan plan;
      if (!heuristic->plan(planning_call(m, target.device), plan)) continue;
      const auto fixture = problem->fixture(*device, {.m = m});
      for (const int64_t bytes : {1 << 12, 1 << 26})
        CHECK(check_library_tactic(*heuristic, *device, *fixture, m, bytes));
      const Tactics offered = problem->discover_tactics(*device, m);
      CHECK_FALSE(offered.empty());
      for (const auto& tactic : offered) {
        CHECK(check_library_tactic(*problem->tactic_named(target, tactic->name()), *device, *fixture, m, 1 << 26));
      }
    }
  }
}

}  // namespace gs::test
