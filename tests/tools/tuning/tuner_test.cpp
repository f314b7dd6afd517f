#include "tools/tuning/tuner.h"

#include <fmt/core.h>

#include <cstdlib>

#include "gemmsmith/gemm.hpp"
#include "runtime/cache/cache_file.h"
#include "runtime/device/open.h"
#include "tests/support/test.h"
#include "tools/tuning/benchmark.h"

namespace gs {
namespace {

// Every tactic passes, in a time that follows from its name alone.
class NameTimedProfiler final : public Profiler {
 public:
  std::vector<std::string> discover(const Case& /*where*/, Side /*side*/) override { return {}; }

  std::vector<Trial> verify(const Case& where, const std::vector<TacticRef>& refs, VerifyLevel /*level*/) override {
    return time(where, refs, TimingLevel::kScreen);
  }

  std::vector<Trial> time(const Case& where, const std::vector<TacticRef>& refs, TimingLevel /*level*/) override {
    std::vector<Trial> trials;
    for (const TacticRef& ref : refs) {
      const double time_us = 10 + 0.01 * static_cast<double>(ref.tactic.size());
      trials.push_back({.tactic = ref.tactic, .m = where.m, .timing = {time_us, time_us}});
    }
    return trials;
  }
};

}  // namespace

TEST_CASE("a layer's variant is searched briefly from the layer's winner, until it is asked for itself", "[tuning]") {
  const test::TempDir folder;
  const ResolvedDevice h100({.name = "h100"});
  NameTimedProfiler profiler;
  CacheWriter writer(folder / "tactics.json");
  const auto tune = [&](const char* bias, int64_t count) {
    const Fields fields = {{"n", int64_t{4096}}, {"k", int64_t{4096}}, {"bias", bias}};
    const WorkItem item = {"down", fields, {16}, count, make_problem(fields)};
    BucketReport last;
    Tuner(profiler, {h100.description(), h100.catalog()}, writer, {.compare_with_cublaslt = false})
        .tune(item, Bucket(), "model", [&](const BucketReport& report) { last = report; });
    return last;
  };
  const BucketReport layer = tune("none", 32);
  const BucketReport variant = tune("element", 0);
  CHECK(variant.measured.at(0).trial.tactic == layer.entry.tactic);
  CHECK(variant.entry.time_us <= layer.entry.time_us);
  CHECK(variant.entry.candidates <= 12);
  CHECK(layer.entry.candidates > 24);
  for (const CachedProblem* problem : writer.cache().problems())
    CHECK(problem->uses.empty() == problem->key.problem.has("bias"));
  CHECK(tune("element", 0).status == BucketReport::kKept);
  CHECK(tune("element", 1).entry.candidates > 24);
}

TEST_CASE("the library serves what the program tuned, and counts a miss beyond it", "[tuning]") {
  constexpr int64_t kN = 48;
  constexpr int64_t kK = 100;
  constexpr int64_t kMostTokens = 129;
  constexpr uint16_t kOneInBf16 = 0x3F80;
  const test::TempDir folder;
  const std::string cache = folder / "tactics.json";
  const std::string command = fmt::format(
      "'{}/gemmsmith' tune --device host --m 1,128 --n {} --k {} --output-format fp32 -o '{}' >/dev/null 2>&1",
      test::bin_dir().string(), kN, kK, cache);
  REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(cert-env33-c, concurrency-mt-unsafe)
  const std::string winner = load_cache(cache).problems().at(0)->entries.at(1).tactic;

  const gemmsmith::Runner runner({.device = "host", .cache = cache, .strict = true});
  const auto product =
      runner.prepare(gemmsmith::Gemm{.n = kN, .k = kK, .output = gemmsmith::Format::fp32, .max_m = kMostTokens});
  CHECK(product.choice(100).tactic == winner);
  const std::vector<uint16_t> ones(kMostTokens * kK, kOneInBf16);
  for (const int64_t m : {int64_t{100}, kMostTokens}) {
    std::vector<float> out(m * kN);
    product.run({.m = m, .x = ones.data(), .weights = ones.data(), .out = out.data()});
    CHECK(out == std::vector<float>(m * kN, kK));
    CHECK(runner.counters().hits == 1);
    CHECK(runner.counters().misses == (m == kMostTokens ? 1 : 0));
  }
}

TEST_CASE("a benchmark rests before heavy arithmetic and before the case after it, and never on the host") {
  const auto rests_on = [](const std::string& name) {
    const DeviceDescription device = describe_device({.name = name});
    CoolDown cool_down(device);
    std::vector<bool> rests;
    for (const double flops : {1e9, 1e12, 1e9, 1e9})
      rests.push_back(cool_down.rest_before({.flops = flops}).count() > 0);
    return rests;
  };
  CHECK(rests_on("h100") == std::vector{false, true, true, false});
  CHECK(rests_on("host") == std::vector{false, false, false, false});
}

}  // namespace gs
