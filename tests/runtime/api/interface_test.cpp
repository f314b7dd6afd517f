// The public interface, as an engine uses it, on the CPU.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "gemmsmith/gemmsmith.hpp"
#include "runtime/api/handles.h"
#include "runtime/base/files.h"
#include "runtime/cache/cache_file.h"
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

// Runs `body` in a child that then exits normally, and gives what it wrote to standard error.
std::string standard_error_of(const std::function<void()>& body) {
  const TempDir folder;
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    if (std::freopen((folder / "stderr").c_str(), "w", stderr) == nullptr) _exit(1);
    unsetenv("GEMMSMITH_LOG");
    body();
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  return read_file(folder / "stderr", kMebibyte);
}

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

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

TEST_CASE("warnings reach standard error once each, unless a callback, a level or the environment says otherwise",
          "[interface]") {
  const TempDir folder;
  gm::RunnerOptions options = {.device = "host", .cache = folder / "mistyped.json", .misses = folder / "absent/m.json"};
  const auto said = [&](const char* variable) {
    return standard_error_of([&] {
      if (variable != nullptr) setenv("GEMMSMITH_LOG", variable, 1);
      for (int i = 0; i < 3; ++i) multiplies(gm::Runner(options).prepare(kSmallLayer));
    });
  };
  const std::string usual = said(nullptr);
  CHECK(std::ranges::count(usual, '\n') == 2);
  CHECK_THAT(usual, contains("gemmsmith: warning: ") && contains("mistyped.json") && contains("absent/m.json"));
  CHECK(said("off").empty());
  CHECK_THAT(said("INFO"), contains("not tuned for M=4"));
  CHECK_THAT(said("loud"), contains("GEMMSMITH_LOG is \"loud\"") && contains("mistyped.json"));
  options.log_level = "warning";
  CHECK(said("off") == usual);
  options.log = [](void*, gemmsmith_log_level, const char* line) { std::fprintf(stderr, "mine: %s\n", line); };
  CHECK(std::ranges::count(said(nullptr), '\n') == 6);
  CHECK_THAT(said(nullptr), !contains("gemmsmith: "));
  options.log_level = "off";
  CHECK(said(nullptr).empty());
  options.log_level = "loud";
  CHECK_THROWS_WITH(gm::Runner(options), contains("log_level") && contains("info, warning or off"));
}

TEST_CASE("a log callback may use the library", "[interface]") {
  std::optional<gm::Runner> runner;
  const auto prepare_another = [](void* context, gemmsmith_log_level, const char*) {
    const gm::Runner& own = **static_cast<std::optional<gm::Runner>*>(context);
    CHECK(multiplies(own.prepare(kSmallLayer)));
  };
  runner.emplace(gm::RunnerOptions{.device = "host", .log = prepare_another, .log_context = &runner});
  CHECK(multiplies(runner->prepare(kSmallLayer)));
  CHECK(runner->counters().misses == 2);
}

TEST_CASE("misses are saved when a runner is destroyed before its operations, or never", "[interface]") {
  const TempDir folder;
  const gm::RunnerOptions options = {.device = "host", .misses = folder / "misses.json"};
  const bool destroys_runner = GENERATE(true, false);
  const std::string said = standard_error_of([&] {
    std::optional<gm::Runner> runner(options);
    const gm::GemmOp op = runner->prepare(kSmallLayer);
    multiplies(op);
    if (!destroys_runner) std::exit(0);
    runner.reset();
    _exit(0);
  });
  CHECK(said.empty());
  CHECK_THAT(read_file(options.misses, kMebibyte), contains(R"("n": 8)") && contains(R"("m": [4])"));
}

TEST_CASE("a miss between two powers of two is saved as its default bucket", "[interface]") {
  const TempDir folder;
  const gm::RunnerOptions options = {.device = "host", .misses = folder / "misses.json"};
  const gm::Runner runner(options);
  const gm::GemmOp op = runner.prepare(gm::Gemm{.n = 8, .k = 16, .max_m = 4096});
  const std::vector<uint16_t> x(size_t{1100} * 16), weights(128);
  std::vector<uint16_t> out(size_t{1100} * 8);
  std::vector<std::byte> workspace(op.workspace_bytes());
  op.run({.m = 1100, .x = x.data(), .weights = weights.data(), .out = out.data()},
         {workspace.data(), workspace.size()});
  runner.save_misses();
  CHECK_THAT(read_file(options.misses, kMebibyte), contains(R"("m": [1280])"));
}

TEST_CASE("a fork while another thread saves misses blocks neither process", "[interface]") {
  const TempDir folder;
  const gm::Runner runner({.device = "host", .misses = folder / "misses.json"});
  const gm::GemmOp op = runner.prepare(kSmallLayer);
  REQUIRE(multiplies(op));
  std::atomic<int> saves = 0;
  const std::jthread saver([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++saves) {
      runner.save_misses();
      usleep(100);
    }
  });
  for (int round = 0; round < 20; ++round) {
    for (const int before = saves; saves == before;) usleep(137);
    const std::string said = standard_error_of([&] {
      runner.save_misses();
      _exit(multiplies(runner.prepare(kSmallLayer)) ? 0 : 1);
    });
    REQUIRE(said.empty());
  }
}

TEST_CASE("runners on the CPU share their threads, which end with the last", "[interface]") {
  const int64_t before = thread_count();
  std::vector<gm::Runner> runners;
  runners.emplace_back(gm::RunnerOptions{.device = "host"});
  const int64_t with_one = thread_count();
  for (int i = 0; i < 50; ++i) runners.emplace_back(gm::RunnerOptions{.device = "host"});
  CHECK(thread_count() <= with_one);
  runners.clear();
  for (int waited_ms = 0; thread_count() > before && waited_ms < 5000; ++waited_ms) usleep(1000);
  CHECK(thread_count() <= before);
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
  gm::Runner runner({.device = "host", .cache = folder / "tactics.json", .log_level = "off"});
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

TEST_CASE("a tuning stops when the caller asks, and what it finished is served", "[interface]") {
  const TempDir folder;
  std::filesystem::path cache = folder / "tactics.json";
  gm::Runner runner({.device = "host", .cache = cache, .log_level = "off"});
  std::vector<gm::GemmOp> ops;
  for (int64_t n = 8; n <= 1600; n += 8) ops.push_back(runner.prepare(gm::Gemm{.n = n, .k = 16, .max_m = 4}));
  auto options = gm::detail::sized<gemmsmith_tune_options>();
  options.stop_context = &cache;
  options.should_stop = [](void* context) -> int {
    const auto& path = *static_cast<std::filesystem::path*>(context);
    return std::filesystem::exists(path) && load_cache(path).entry_count() > 0 ? 1 : 0;
  };
  CHECK(gemmsmith_runner_tune(runner.get(), &options) == GEMMSMITH_STOPPED);
  CHECK_THAT(gemmsmith_last_error(), contains("stopped"));
  CHECK(load_cache(cache).problems().size() < ops.size());
  CHECK(runner.prepare(kSmallLayer).choice(1).source == gm::Source::cache);
}

TEST_CASE("a tuner that overruns its budget is ended, though a child of its own holds the pipe", "[interface]") {
  const TempDir folder;
  gm::Runner runner({.device = "host", .cache = folder / "tactics.json", .log_level = "off"});
  const gm::GemmOp op = runner.prepare(kSmallLayer);
  const auto slow = folder.write("slow", "#!/bin/sh\nwhile echo working; do sleep 1; done &\nexec sleep 100\n");
  std::filesystem::permissions(slow, std::filesystem::perms::owner_all);
  const auto start = std::chrono::steady_clock::now();
  runner.tune({.budget_seconds = 0.1, .program = slow});
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(15));
}

}  // namespace gs::test
