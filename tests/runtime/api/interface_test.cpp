// The public interface, as an engine uses it, on the CPU.
#include "gemmsmith/gemmsmith.hpp"
#include "runtime/api/handles.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

namespace gm = gemmsmith;

constexpr gm::Gemm kSmallLayer = {.n = 8, .k = 16, .max_m = 4};

// Of ones by twos, so each element is 32.
bool multiplies(const gm::GemmOp& op) {
  const std::vector<uint16_t> x(64, 0x3F80), weights(128, 0x4000);
  std::vector<uint16_t> out(32);
  std::vector<std::byte> workspace(op.workspace_bytes());
  op.run({.m = 4, .x = x.data(), .weights = weights.data(), .out = out.data()}, {workspace.data(), workspace.size()});
  return out == std::vector<uint16_t>(32, 0x4200);
}

}  // namespace

TEST_CASE("a checkpoint's layer maps to the formats that are tuned for it", "[interface]") {
  using enum gm::Format;
  const auto maps_to = [](const gm::CheckpointLayer& layer, gm::Format weights, gm::Format activations) {
    const gm::ProblemFormats formats = gm::formats_for(layer);
    return formats.weights == weights && formats.activations == activations;
  };
  CHECK(maps_to({.dtype = fp16}, fp16, fp16));
  CHECK(maps_to({.weights = fp8, .inputs = fp8}, fp8_row, fp8_row));
  CHECK(maps_to({.weights = fp8_block}, fp8_block, fp8_block));
  CHECK(maps_to({.weights = fp8_row, .inputs = bf16}, fp8_row, bf16));
  CHECK(maps_to({.weights = nvfp4, .inputs = nvfp4, .dtype = fp16}, nvfp4, fp16));
  CHECK(maps_to({.weights = fp8, .experts = true}, fp8_row, bf16));
  CHECK_THROWS_AS(gm::formats_for({.dtype = fp32}), gm::Error);
}

TEST_CASE("runners keep their own logs and counters, and an operation outlives its runner", "[interface]") {
  std::vector<std::string> lines;
  const auto keep = [](void* all, gemmsmith_log_level, const char* line) {
    static_cast<std::vector<std::string>*>(all)->emplace_back(line);
  };
  const gm::Runner runner({.device = "host", .log = keep, .log_context = &lines});
  const gm::GemmOp op = runner.prepare(kSmallLayer);
  const gm::GemmOp orphan = gm::Runner({.device = "host"}).prepare(kSmallLayer);
  CHECK((multiplies(op) && multiplies(op) && multiplies(orphan)));
  CHECK(runner.counters().misses == 2);
  CHECK(op.choice(4).source == gm::Source::model);
  CHECK(op.choice(4).backend == "host");
  REQUIRE(lines.size() == 1);
  CHECK_THAT(lines[0], contains("not tuned for M=4"));
}

TEST_CASE("equal layers are prepared once, and no others are taken for equal", "[interface]") {
  const gm::Runner runner({.device = "host"});
  auto first = std::make_unique<gm::GemmOp>(runner.prepare(kSmallLayer));
  const gm::GemmOp second = runner.prepare(kSmallLayer);
  CHECK(second.get()->prepared == first->get()->prepared);
  first.reset();
  CHECK(multiplies(second));
  for (const gm::Gemm& other :
       {gm::Gemm{.n = 8, .k = 16, .max_m = 5}, gm::Gemm{.n = 8, .k = 16, .constant_weights = true, .max_m = 4},
        gm::Gemm{.n = 8, .k = 16, .limit = 7, .max_m = 4}}) {
    CHECK(runner.prepare(other).get()->prepared != second.get()->prepared);
  }
}

TEST_CASE("supports says what prepare would", "[interface]") {
  const gm::Runner runner({.device = "host"});
  CHECK(runner.supports(kSmallLayer));
  for (const gm::Gemm& refused : {gm::Gemm{.n = 8, .k = 16}, gm::Gemm{.n = -1, .k = 16, .max_m = 1},
                                  gm::Gemm{.n = 8, .k = 16, .weights = gm::Format::fp32, .max_m = 1},
                                  gm::Gemm{.n = 1 << 30, .k = 16, .max_m = int64_t{1} << 40}}) {
    const gm::Support support = runner.supports(refused);
    CHECK_FALSE(support);
    CHECK_THROWS_WITH(runner.prepare(refused), support.reason);
  }
}

TEST_CASE("structs of older and newer releases are read by their size", "[interface]") {
  struct Newer {
    gemmsmith_runner_options known;
    int64_t unknown;
  } options = {};
  options.known.device = "host";
  const auto create = [&](size_t bytes) {
    options.known.struct_size = bytes;
    gemmsmith_runner* runner = nullptr;
    const gemmsmith_status status = gemmsmith_runner_create(&options.known, &runner);
    CHECK((runner != nullptr) == (status == GEMMSMITH_OK));
    gemmsmith_runner_destroy(runner);
    return status;
  };
  CHECK(create(0) == GEMMSMITH_BAD_INPUT);
  CHECK(create(sizeof options) == GEMMSMITH_OK);
  options.unknown = 1;
  CHECK(create(sizeof options) == GEMMSMITH_UNSUPPORTED);
  options.known.backend = "none";
  CHECK(create(offsetof(gemmsmith_runner_options, backend)) == GEMMSMITH_OK);

  gemmsmith_gemm_problem problem = kSmallLayer.to_c();
  problem.reserved = 1;
  CHECK(gemmsmith_gemm_supported(gm::Runner({.device = "host"}).get(), &problem) == GEMMSMITH_UNSUPPORTED);

  gemmsmith_counters older = {offsetof(gemmsmith_counters, misses), 7, 7, 7};
  CHECK(gemmsmith_runner_counters(gm::Runner({.device = "host"}).get(), &older) == GEMMSMITH_OK);
  CHECK(std::array{older.hits, older.misses} == std::array<uint64_t, 2>{0, 7});
}

TEST_CASE("a null handle and a bad option are bad input, by name", "[interface]") {
  size_t bytes = 0;
  CHECK(gemmsmith_op_workspace_bytes(nullptr, &bytes) == GEMMSMITH_BAD_INPUT);
  CHECK_THAT(gemmsmith_last_error(), contains("\"op\" is null"));
  CHECK(gemmsmith_runner_tune(nullptr, nullptr) == GEMMSMITH_BAD_INPUT);
  CHECK(gemmsmith_runner_create(nullptr, nullptr) == GEMMSMITH_BAD_INPUT);
  CHECK_THROWS_WITH(gm::Runner({.device = "host", .limits = "grid_y=4, grid_w=1"}), contains("grid_w"));
  CHECK_THROWS_WITH(gm::Runner({.device = "host", .backend = "cublas"}), contains("cublaslt"));
}

TEST_CASE("tuning says what it lacks, and a failed one leaves the runner serving", "[interface]") {
  const TempDir folder;
  CHECK_THROWS_WITH(gm::Runner({.device = "host"}).tune(), contains("no cache"));
  gm::Runner runner({.device = "host", .cache = folder / "tactics.json"});
  CHECK_THROWS_WITH(runner.tune(), contains("prepare the operations first"));
  const gm::GemmOp op = runner.prepare(kSmallLayer);
  CHECK_THROWS_WITH(runner.tune({.m = {0}}), contains("start at 1"));
  CHECK_THROWS_WITH(runner.tune({.budget_seconds = -1}), contains("budget_seconds"));
  CHECK_THROWS_WITH(runner.tune({.program = folder / "absent"}), contains("absent cannot be run"));
  const auto failing = folder.write("failing", "#!/bin/sh\necho no room\nexit 1\n");
  std::filesystem::permissions(failing, std::filesystem::perms::owner_all);
  CHECK_THROWS_WITH(runner.tune({.program = failing}), contains("status 1") && contains("no room"));
  CHECK(multiplies(op));
}

}  // namespace gs::test
